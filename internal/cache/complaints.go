package cache

import (
	"cmp"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// complaints logs one kind of fault at most once a minute, since a fault of a
// cache repeats for every block.
type complaints struct {
	log  *slog.Logger
	rate rate.Sometimes
}

func newComplaints(log *slog.Logger) *complaints {
	return &complaints{log: cmp.Or(log, slog.Default()), rate: rate.Sometimes{Interval: time.Minute}}
}

func (c *complaints) warn(message string, err error) {
	c.rate.Do(func() { c.log.Warn(message, "error", err) })
}
