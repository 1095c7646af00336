package limiter

import "time"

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
	back             int
	opened, quorumAt time.Time

	latency, latencySquared float64 // sums, in seconds
	load, passed, setup     int     // sums
}

// A sample is the summary of a finished window.
type sample struct {
	latency    float64 // mean, in seconds
	throughput float64 // requests a second
	noise      float64 // variance of the latency over its squared mean
	setup      float64 // mean number of slots busy with connecting
}

// newWindow sizes a window for the noise of the one before it.
func newWindow(atLeast int, noise float64) *window {
	return &window{size: min(max(atLeast, int(50*noise)), maxWindow)}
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

// finish measures a member, or hands its place on if it has no good answer.
func (w *window) finish(now time.Time, p *Permit, outcome Outcome) {
	if outcome != Succeeded {
		w.enlisted--
		return
	}
	latency := max(now.Sub(p.start), time.Microsecond).Seconds()
	w.back++
	w.latency += latency
	w.latencySquared += latency * latency
	w.load += p.load
	w.passed += p.passed
	w.setup += p.setup
	if w.quorumAt.IsZero() && w.back*10 >= w.size*9 {
		w.quorumAt = now
	}
}

func (w *window) complete(now time.Time) bool {
	return w.back == w.size || !w.quorumAt.IsZero() && now.Sub(w.quorumAt) >= stragglerWait
}

// sample takes the throughput from the requests that were under way, by Little's
// law, but from no more than did end meanwhile: a quick answer may have
// overtaken a queue.
func (w *window) sample() sample {
	n := float64(w.back)
	mean := w.latency / n
	return sample{
		latency:    mean,
		throughput: float64(min(w.load, w.passed)) / w.latency,
		noise:      max(w.latencySquared/n/(mean*mean)-1, 0),
		setup:      float64(w.setup) / n,
	}
}
