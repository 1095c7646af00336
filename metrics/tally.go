package metrics

import (
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// A tally is a counter with one label of known values. Unlike a CounterVec it is
// cheap to add to and can be read back. Known values are there from the start,
// at zero, so that an alert on increase() sees the first one counted.
type tally struct {
	desc   *prometheus.Desc
	values []string
	counts []atomic.Uint64 // one more than values: the last is for "other"
}

func newTally(desc *prometheus.Desc, values []string) *tally {
	return &tally{desc: desc, values: values, counts: make([]atomic.Uint64, len(values)+1)}
}

func (t *tally) add(value string) { t.counts[indexOrLast(t.values, value)].Add(1) }

func (t *tally) read() map[string]uint64 {
	counts := make(map[string]uint64, len(t.counts))
	for i, value := range t.values {
		counts[value] = t.counts[i].Load()
	}
	if n := t.counts[len(t.values)].Load(); n > 0 {
		counts[other] = n
	}
	return counts
}

func (t *tally) Describe(ch chan<- *prometheus.Desc) { ch <- t.desc }

func (t *tally) Collect(ch chan<- prometheus.Metric) {
	for value, n := range t.read() {
		ch <- prometheus.MustNewConstMetric(t.desc, prometheus.CounterValue, float64(n), value)
	}
}

// indexOrLast returns the index of value, or len(values) if it is not there.
func indexOrLast(values []string, value string) int {
	if i := slices.Index(values, value); i >= 0 {
		return i
	}
	return len(values)
}
