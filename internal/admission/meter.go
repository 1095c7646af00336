package admission

import (
	"math"
	"time"

	"github.com/sluice-gateway/sluice/internal/dag"
)

const (
	meterMemory   = 2.0 // seconds
	longestRetry  = 30 * time.Second
	shortestRetry = time.Millisecond
)

// Capacity is the work that upstreams do in a second while responses wait for them.
type Capacity struct {
	All dag.Work
	// Begun is the part that goes to responses whose size is known.
	Begun dag.Work
}

// Plus returns the capacity of both.
func (c Capacity) Plus(o Capacity) Capacity { return Capacity{c.All + o.All, c.Begun + o.Begun} }

// timeFor returns 0 for no work, and otherwise how long it takes.
func (c Capacity) timeFor(work dag.Work) time.Duration {
	if work <= 0 {
		return 0
	}
	seconds := min(float64(work/c.All), longestRetry.Seconds())
	return max(time.Duration(seconds*float64(time.Second)), shortestRetry)
}

// A Meter measures one upstream's Capacity. Only time in which responses waited
// counts, since an idle upstream does not show what it can do.
type Meter struct {
	done    Capacity
	elapsed float64
	// Last is when it was last told of work.
	Last time.Time
}

// Add notes work that has just been done, when responses have been waiting without
// a break since the given time.
func (m *Meter) Add(work dag.Work, begun bool, since, now time.Time) {
	passed := min(now.Sub(since), now.Sub(m.Last)).Seconds()
	fade := math.Exp(-passed / meterMemory)
	m.elapsed, m.Last = m.elapsed*fade+meterMemory*(1-fade), now
	m.done.All = m.done.All*dag.Work(fade) + work
	if m.done.Begun *= dag.Work(fade); begun {
		m.done.Begun += work
	}
}

// Capacity returns what has been measured, which is nothing at first.
func (m Meter) Capacity() Capacity {
	if m.elapsed == 0 {
		return Capacity{}
	}
	return Capacity{m.done.All / dag.Work(m.elapsed), m.done.Begun / dag.Work(m.elapsed)}
}
