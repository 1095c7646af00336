package config

import (
	"slices"
	"testing"
	"time"
)

func TestARateIsAListOfCapsOnRequestsAndBytes(t *testing.T) {
	for text, want := range map[string]Rate{
		"5/10s":                      {{5, false, 10 * time.Second}},
		"200/m,50GB/d":               {{200, false, time.Minute}, {50e9, true, day}},
		" 1.5 MiB / sec\r\n1TB/30d,": {{3 << 19, true, time.Second}, {1e12, true, 30 * day}},
		"9/day, 9B/day":              {{9, false, day}, {9, true, day}},
	} {
		if got, err := parseRate(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"5k/h", "50G/d", "100Mbit/s", "1,5GB/d", "1,000/d", "0GB/d", "0.1B/s", "-1/s", "1.5/s", "GB/d", "99999EB/d",
		"5/0d", "5/-1d", "5/999999d", "5/month", "5/d/d", "200/m,100/60s",
	} {
		if got, err := parseRate(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}
