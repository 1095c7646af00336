package limiter

import (
	"math"
	"time"
)

const (
	initialLimit = 10
	defaultMax   = 256
	minEstimate  = 4 // only strain and probes take the limit lower
	minProbe     = 2

	gain          = 2  // the limit over what the pipe holds
	historyLength = 10 // windows that a throughput is remembered for

	// minBase stands in for any shorter base latency, in seconds. A queue of a
	// few milliseconds harms nobody, and a local upstream idles without one.
	minBase = 0.005

	startupRise = 1.25 // latency over base that ends start-up
	probeRoom   = 1.15 // pipe over limit that shows a probe not to have queued
	probeRise   = 4    // latency over base that calls for a probe

	// Probes are due at wall-clock multiples of probeEvery, without jitter.
	// Limiters that share a link see its true latency only if all back off
	// together.
	probeEvery = 30 * time.Second
	probeSoon  = 2 * time.Second // the same, for a first probe that is needed early
	// probeRarity is the fewest base latencies between such probes, which keeps
	// them cheap where an answer takes seconds.
	probeRarity = 60
	// probeHold is how many latencies such a probe lasts at least: long enough
	// for everybody's queue to drain.
	probeHold = 3
)

type phase int

const (
	starting phase = iota
	cruising
	probing
)

// A model estimates the pipe to the other side, and from it the limit:
//
//	limit = gain × highest recent throughput × lowest latency
//
// While the pipe is not full, latency stays at its lowest and this doubles the
// limit. Once it is full, throughput stops growing and so does the limit.
type model struct {
	ceiling   int
	phase     phase
	window    *window
	history   []sample // the latest last
	base      float64  // lowest mean latency since the last probe, in seconds
	peak      int      // highest limit confirmed since the last probe
	resume    int      // the limit before the probe under way
	lowest    float64  // latency that it has seen
	probeAt   time.Time
	began     time.Time // when the limit was first reached
	earlyAt   time.Time // of one more probe, while start-up leaves the base in doubt
	holdUntil time.Time // when the regular probe may end
	strain
}

func newModel(ceiling int) *model {
	return &model{ceiling: ceiling, window: newWindow(shortWindow, 0)}
}

// observe takes in a finished request and returns the limit from now on.
func (m *model) observe(now time.Time, limit int, p *Permit, outcome Outcome) (int, Reason) {
	if m.strained(p, outcome) {
		m.halved(limit, outcome)
		m.phase, m.history, m.peak = cruising, nil, 0
		m.window = newWindow(shortWindow, 0)
		return max(limit/2, 1), Strain
	}
	if inDoubt := !m.earlyAt.IsZero(); m.probeDue(now, limit, p) {
		last := m.history[len(m.history)-1]
		m.holdUntil = now.Add(time.Duration(probeHold * last.latency * float64(time.Second)))
		if m.phase == cruising {
			limit, reason := m.probe(limit)
			if inDoubt { // others may not be probing, and their queue is no new base
				m.lowest = m.base
			}
			m.measure(limit, last.noise)
			return limit, reason
		}
	}
	if p.window == m.window {
		m.window.finish(now, p, outcome)
	}
	if !m.window.complete(now) {
		return limit, ""
	}

	s := m.window.sample()
	var reason Reason
	switch m.phase {
	case starting:
		limit, reason = m.start(limit, s)
	case cruising:
		limit, reason = m.cruise(limit, s)
	case probing:
		limit, reason = m.probed(now, limit, s)
	}
	m.measure(limit, s.noise)
	return limit, reason
}

// measure starts the next window. A probe's is short, since it costs throughput.
func (m *model) measure(limit int, noise float64) {
	switch m.phase {
	case starting:
		m.window = newWindow(shortWindow, noise)
	case cruising:
		m.window = newWindow(longWindow, noise)
	case probing:
		m.window = newWindow(min(shortWindow, limit+2), noise)
	}
}

// start doubles the limit until answers slow down. Unlike the estimate, it
// need not wait for the new slots' connections to be set up.
func (m *model) start(limit int, s sample) (int, Reason) {
	if m.began.IsZero() {
		m.began = m.window.opened
	}
	if len(m.history) == 1 && s.noise > 1 {
		m.base, m.history = 0, nil // so short a window can have been lucky
	}
	slower := m.base > 0 && s.latency > startupRise*max(m.base, minBase)
	m.remember(s)
	if !slower && limit < m.ceiling {
		return min(2*limit, m.ceiling), Startup
	}
	// If one of the first two doublings queued, the first window may have too. On
	// a shared link the first can be lucky, and a limiter that then kept out of
	// this probe would spoil it for the others. It is timed from the beginning,
	// since limiters that get their load together end start-up apart.
	if slower && len(m.history) <= 3 {
		m.earlyAt = m.began.Truncate(probeSoon).Add(2 * probeSoon)
	}
	m.phase = cruising
	return m.estimate(limit), Estimate
}

func (m *model) cruise(limit int, s sample) (int, Reason) {
	m.remember(s)
	m.relax()
	if s.latency > probeRise*max(m.base, minBase) {
		// The pipe is narrower or longer than it was, and only a probe can
		// tell which. Either way, the throughput that it had is gone.
		m.history = []sample{s}
		return m.probe(limit)
	}
	// A round trip that has grown a little looks like a narrower pipe, and
	// each cut would lower throughput and so call for the next.
	estimate := m.estimate(limit)
	m.peak = max(m.peak, min(limit, estimate))
	return max(estimate, m.capped(m.peak*3/4)), Estimate
}

// probeDue reports whether the regular or the early probe starts now. It does
// not wait for the window to end, which would put limiters out of step, and it
// is skipped while the limit is not being reached.
func (m *model) probeDue(now time.Time, limit int, p *Permit) bool {
	if !m.earlyAt.IsZero() && !now.Before(m.earlyAt) {
		m.earlyAt = time.Time{}
	} else if now.Before(m.probeAt) {
		return false
	}
	every := probeEvery
	for every.Seconds() < probeRarity*m.base {
		every *= 2
	}
	m.probeAt = now.Truncate(every).Add(every)
	return m.phase != starting && len(m.history) > 0 && 2*p.load >= limit
}

// probe lowers the limit so far that nothing queues.
func (m *model) probe(limit int) (int, Reason) {
	m.phase, m.resume, m.lowest = probing, limit, math.Inf(1)
	return m.partOfPipe(2.0 / 3), Probe
}

// pipe returns how many requests can be under way without any of them queueing.
func (m *model) pipe() float64 { return m.throughput() * max(m.base, minBase) }

func (m *model) partOfPipe(part float64) int {
	return min(max(int(math.Round(part*min(float64(m.resume), m.pipe()))), minProbe), m.resume)
}

// probed takes a probe's latency for the base, and probes again if that shows
// the pipe to be so small that this probe, too, may have queued.
func (m *model) probed(now time.Time, limit int, s sample) (int, Reason) {
	m.lowest = min(m.lowest, s.latency)
	m.base = m.lowest
	if lower := m.partOfPipe(0.5); m.pipe() < probeRoom*float64(limit) && lower < limit {
		return lower, Probe
	}
	if now.Before(m.holdUntil) {
		return limit, Probe
	}
	m.phase, m.peak = cruising, 0
	return m.estimate(m.resume), Estimate
}

// estimate returns the limit that the model calls for, at most twice the last.
func (m *model) estimate(last int) int {
	// Slots that are always busy connecting, as when the other side keeps no
	// connection alive, carry nothing and come on top.
	setup := math.Inf(1)
	for _, s := range m.history[max(len(m.history)-3, 0):] {
		setup = min(setup, s.setup)
	}
	estimate := int(math.Round(gain*m.pipe() + setup))
	if estimate > last && 5*estimate < 6*last {
		estimate = last // with the gain, a little more would only queue
	}
	return m.capped(min(max(estimate, minEstimate), 2*last, m.ceiling))
}

func (m *model) remember(s sample) {
	if len(m.history) == historyLength {
		m.history = append(m.history[:0], m.history[1:]...)
	}
	m.history = append(m.history, s)
	if m.base == 0 || s.latency < m.base {
		m.base = s.latency
	}
}

// throughput returns the highest that is remembered, but a window that stands
// alone counts only while it is the latest.
func (m *model) throughput() float64 {
	var highest, second, latest float64
	for _, s := range m.history {
		latest = s.throughput
		highest, second = max(highest, latest), max(second, min(highest, latest))
	}
	return max(second, latest)
}
