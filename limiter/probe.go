package limiter

import (
	"math"
	"time"
)

const (
	minProbe  = 2
	probeRoom = 1.15 // pipe over load that shows a probe not to have queued

	// probeRise is the latency over base that calls for a probe. It leaves room
	// for the queues of others, unless answers begin as promptly as ever.
	probeRise, promptRise = 4, 3
	// outgrown is how many times larger answers may get before the base says
	// nothing about them.
	outgrown = 4

	// Probes are due at wall-clock multiples of probeEvery, without jitter.
	// Limiters that share a link see its true latency only if all back off
	// together.
	probeEvery = 30 * time.Second
	probeSoon  = 2 * time.Second // the same, for a first probe that is needed early
	// stillFresh is how long start-up's own measurements spare a path a regular probe,
	// if it has a buffer. That keeps its queue too short to spoil the probes of others.
	stillFresh = 10 * time.Second
	// probeRarity is the fewest waits for an answer between such probes, which
	// keeps them cheap where that takes seconds. It leaves out the body, or a
	// limiter would stay away just when a crowded link has spoilt its base.
	probeRarity = 60
	// probeHold is how many ordinary latencies such a probe lasts once its own
	// queue has drained: long enough for everybody's to.
	probeHold = 2
)

// A prober is the part of a model that renews the base latency. Under load, a
// longer pipe and a narrower one look the same, so it lowers the limit until
// nothing queues.
type prober struct {
	resume    int     // the limit before the probe under way
	allowed   float64 // the bytes in flight that it allows
	lowest    timing  // that it has seen
	probeAt   time.Time
	earlyAt   time.Time // of one more probe, while start-up leaves the base in doubt
	holdUntil time.Time // when a probe that goes by the clock may end
}

// probeEarly plans one more probe. It is timed from when the load began, since
// limiters that get their load together end start-up apart.
func (p *prober) probeEarly(began time.Time) {
	p.earlyAt = began.Truncate(probeSoon).Add(2 * probeSoon)
}

// probeOnTime reports whether the regular or the early probe starts now. It
// does not wait for the window to end, which would put limiters out of step,
// and it is skipped while the limit is not being reached.
func (m *model) probeOnTime(now time.Time, limit int, inFlight amount) bool {
	inDoubt := !m.earlyAt.IsZero()
	if inDoubt && !now.Before(m.earlyAt) {
		m.earlyAt = time.Time{}
	} else if now.Before(m.probeAt) {
		return false
	}
	every := probeEvery
	for every.Seconds() < probeRarity*m.base.wait {
		every *= 2
	}
	m.probeAt = now.Truncate(every).Add(every)
	if m.phase == starting || len(m.history) == 0 {
		return false
	}
	if m.buffer.guards() && !inDoubt && now.Sub(m.began) < stillFresh {
		return false
	}
	if 2*inFlight.requests < float64(limit) && inFlight.bytes <= m.pipe().bytes {
		return false
	}
	drain := m.latest().latency
	hold := drain + probeHold*min(drain, gain*max(m.base.latency, minBase))
	m.holdUntil = now.Add(time.Duration(hold * float64(time.Second)))
	if m.phase == probing {
		return false
	}
	m.rebase(m.latest())
	m.lowest = timing{}
	if inDoubt { // others may not be probing, and their queue is no new base
		m.lowest = m.base
	}
	return true
}

// outdates reports whether a sample cannot be squared with the base: its answers
// are of another size, or slower than the limit's own queue explains.
func (m *model) outdates(s sample) bool {
	switch rise := m.rise(s); {
	case m.base.latency == 0:
		return false
	case s.size > max(outgrown*m.base.size, smallAnswer):
		return rise > slower
	case m.prompt(s):
		return m.phase == cruising && rise > promptRise
	default:
		return m.phase == cruising && rise > probeRise
	}
}

// rebase guesses the base that a probe will find: a queue has stretched the
// answers as much as it has the wait for them, and the rest is here to stay, as
// when loss has slowed each connection. A probe that goes too low idles the path.
func (m *model) rebase(s sample) {
	m.base.latency = max(m.base.latency, s.latency*min(m.base.wait/s.wait, 1))
}

// probeAfresh forgets the pipe, and probes for the new one.
func (m *model) probeAfresh(limit int, s sample) int {
	m.rebase(s)
	m.history, m.lowest = []sample{s}, timing{}
	return m.probe(limit)
}

func (m *model) probe(limit int) int {
	m.phase, m.resume, m.allowed = probing, limit, m.pipe().bytes*2/3
	return m.partOfPipe(2.0 / 3)
}

func (m *model) partOfPipe(part float64) int {
	return min(max(int(math.Round(part*min(float64(m.resume), m.pipe().requests))), minProbe), m.resume)
}

// probed takes a probe's latency for the base, and probes again if that shows
// the pipe to be so small that this probe, too, may have queued.
func (m *model) probed(now time.Time, limit int, s sample) (int, Reason) {
	if m.lowest.latency == 0 || s.latency < m.lowest.latency {
		m.lowest = s.timing
	}
	m.base = m.lowest
	// Bytes come in whole answers, so their load is known only to within one. Those
	// that nobody foresaw are missing from it, but show in what arrived meanwhile.
	pipe, load := m.pipe(), max(s.load.bytes, s.throughput.bytes*s.latency)
	alone := s.load.bytes < 1.5*s.size || 2*m.allowed < s.size
	pathQueued := pipe.bytes < probeRoom*load+s.size && !alone
	lower := min(m.partOfPipe(0.5), limit)
	if pathQueued || pipe.requests < probeRoom*float64(limit) && lower < limit {
		m.allowed = min(m.allowed, pipe.bytes) / 2
		return lower, Probe
	}
	if now.Before(m.holdUntil) {
		return limit, Probe
	}
	m.phase, m.peak = cruising, 0
	return m.estimate(m.resume), Estimate
}
