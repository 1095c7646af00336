package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Rate is caps that all hold at once.
type Rate []Cap

// A Cap is the most requests, or bytes, in any period of length Per.
type Cap struct {
	Amount int64
	Bytes  bool
	Per    time.Duration
}

const day = 24 * time.Hour

var periods = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
}

func parseRate(s string) (Rate, error) {
	var rate Rate
	for _, entry := range split(s) {
		amount, period, _ := strings.Cut(squeeze(entry), "/")
		c := Cap{Bytes: strings.HasSuffix(amount, "b"), Per: periodOf(period)}
		if n, err := parseSize(amount); c.Bytes && err == nil {
			c.Amount = int64(n)
		} else if n, err := strconv.ParseInt(amount, 10, 64); err == nil {
			c.Amount = n
		}
		if c.Amount < 1 || c.Per <= 0 {
			return nil, errors.New("want requests or bytes for a span of time, such as 200/m, 5/10s or 200/m,50GB/d")
		}
		if slices.ContainsFunc(rate, func(other Cap) bool { return other.Bytes == c.Bytes && other.Per == c.Per }) {
			return nil, errors.New("want one cap on requests, and one on bytes, for each span of time")
		}
		rate = append(rate, c)
	}
	return rate, nil
}

// periodOf reads a unit, a number of days or a time. Anything else is 0.
func periodOf(s string) time.Duration {
	if unit, ok := periods[s]; ok {
		return unit
	}
	if digits, ok := strings.CutSuffix(s, "d"); ok {
		if days, err := strconv.ParseUint(digits, 10, 16); err == nil {
			return time.Duration(days) * day
		}
	}
	period, _ := parseDuration(s)
	return period
}
