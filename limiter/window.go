package limiter

import (
	"math"
	"time"
)

const (
	shortWindow = 10 // members while starting or probing, when speed matters
	longWindow  = 20
	maxWindow   = 100

	// enlistTime is how long a window that noise has made large may take on members.
	enlistTime = 3 * time.Second
	// stragglerWait is how long a window that has 90% of its members back
	// waits for the rest.
	stragglerWait = 3 * time.Second
)

// A window is a group of requests that are measured together. Its members are
// chosen as they start: choosing them as they finish would favour quick ones.
type window struct {
	size             int
	enlisted         int
	back, abandoned  int
	reached          bool // whether the limit was, while it was open
	opened, quorumAt time.Time

	quickest float64 // wait for an answer, in seconds
	fullest  int     // permits in flight

	// In these sums each member counts by its size, since the limit has to make
	// room for the large ones.
	weight, bytes, setup          float64
	latency, latencySquared, wait float64
	load                          amount
	passed                        tally
}

// A timing is how long answers of some size took on average, in seconds.
type timing struct {
	latency float64
	wait    float64 // until they began to arrive
	size    float64
}

// A sample is the summary of a finished window.
type sample struct {
	timing
	throughput amount  // in a second
	load       amount  // mean of what was under way
	noise      float64 // variance of the latency over its squared mean
	setup      float64 // mean number of slots busy with connecting
}

// newWindow sizes a window for the noise of the one before it.
func newWindow(atLeast int, noise float64) *window {
	return &window{size: min(max(atLeast, int(50*noise)), maxWindow), quickest: math.Inf(1)}
}

func (w *window) enlist(now time.Time) bool {
	if w.opened.IsZero() {
		w.opened = now
	}
	if w.back >= longWindow && now.Sub(w.opened) > enlistTime {
		w.size = w.enlisted
	}
	if w.enlisted >= w.size {
		return false
	}
	w.enlisted++
	return true
}

// dismiss hands on the place of a member that has nothing to tell.
func (w *window) dismiss() { w.enlisted-- }

// finish measures a member.
func (w *window) finish(now time.Time, r report) {
	w.back++
	if r.outcome == Abandoned {
		w.abandoned++
	}
	if w.quorumAt.IsZero() && w.back*10 >= w.size*9 {
		w.quorumAt = now
	}
	w.quickest = min(w.quickest, r.wait)
	w.fullest = max(w.fullest, int(r.load.requests)+r.setup)

	weight := max(r.size, 1)
	w.weight += weight
	w.bytes += weight * r.size
	w.setup += weight * float64(r.setup)
	w.latency += weight * r.latency
	w.latencySquared += weight * r.latency * r.latency
	w.wait += weight * r.wait
	w.load = w.load.plus(r.load.times(weight))
	w.passed = tally{w.passed.all + weight*r.passed.all, w.passed.good.plus(r.passed.good.times(weight))}
}

func (w *window) complete(now time.Time) bool {
	return w.back == w.size || !w.quorumAt.IsZero() && now.Sub(w.quorumAt) >= stragglerWait
}

// sample takes the throughput from the good answers that arrived while its
// members ran. Other requests count too, since they held slots, but only up to
// those that were under way: quick misses would make it look boundless.
func (w *window) sample() sample {
	carried := w.passed.good
	carried.requests = max(carried.requests, min(w.passed.all, w.load.requests))
	mean := w.latency / w.weight
	return sample{
		timing:     timing{latency: mean, wait: w.wait / w.weight, size: w.bytes / w.weight},
		throughput: carried.times(1 / w.latency),
		load:       w.load.times(1 / w.weight),
		noise:      max(w.latencySquared/w.weight/(mean*mean)-1, 0),
		setup:      w.setup / w.weight,
	}
}
