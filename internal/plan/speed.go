package plan

import (
	"cmp"
	"time"
)

const (
	// An upstream that takes outclassed times as long as another is kept in
	// reserve, and is timed again every probeEvery.
	outclassed = 4
	probeEvery = 30 * time.Second
	// firstGuess is the time that an upstream is taken to need until it is known.
	firstGuess = 100 * time.Millisecond
	// staleAfter is the age at which a timing gives way to a better one outright.
	staleAfter = time.Second
)

// A Speed is how soon an upstream's answers begin. Unlike its latency, which is
// of whole and good answers, it counts those that are still awaited or were given
// up, and does not grow with the size of a CAR. The zero value is unknown.
type Speed struct {
	delay time.Duration // smoothed
	timed time.Time
	open  int // requests that have had no answer
	// When it was last asked, last answered, last had what was asked for, and
	// last went from no open request to one.
	asked, answered, served, woken time.Time
}

// An Outcome is how the wait for the start of an answer ended.
type Outcome int

// The outcomes.
const (
	Served   Outcome = iota // with a block, or a yes to a query
	Declined                // with a miss or a failure, which may be quick where blocks are not
	GivenUp
)

// Sent returns the Speed once a request has begun.
func (s Speed) Sent(now time.Time) Speed {
	if s.open++; s.open == 1 {
		s.woken = now
	}
	return s.Probed(now)
}

// Probed returns the Speed once a probe has been ordered.
func (s Speed) Probed(now time.Time) Speed {
	s.asked = now
	return s
}

// After returns the Speed once a request that was sent at start has an outcome.
func (s Speed) After(outcome Outcome, start, now time.Time) Speed {
	s.open--
	switch took := max(now.Sub(start), 1); {
	case outcome == Served:
		s.answered, s.served = now, now
		return s.with(took, now)
	case outcome == Declined:
		s.answered = now
	case s.SilentSince(start) && took > s.delay: // otherwise it is this one request that hung
		return s.with(took, now)
	}
	return s
}

func (s Speed) with(took time.Duration, now time.Time) Speed {
	if s.delay == 0 || took < s.delay && now.Sub(s.timed) > staleAfter {
		s.delay = took
	}
	s.delay, s.timed = s.delay+(took-s.delay)/4, now
	return s
}

// SilentSince reports whether the upstream has answered nothing after t.
func (s Speed) SilentSince(t time.Time) bool { return !s.answered.After(t) }

// delay returns how long c is expected to take for its next answer to begin, or
// 0 if it has never been tried.
func (c *Candidate) delay(now time.Time) time.Duration {
	known := cmp.Or(c.Speed.delay, c.Latency)
	if c.Speed.open == 0 {
		return known
	}
	return max(cmp.Or(known, firstGuess), min(now.Sub(c.Speed.woken), now.Sub(c.Speed.answered)))
}

// reserves returns those of a group that are many times slower than its best. A
// block goes to one only when it has waited for the others as long as that one
// would take: by then they are the slower way.
func (s *situation) reserves(among group) (reserves []Reserve) {
	var best time.Duration
	for _, m := range among {
		switch delay := m.delay(s.now); {
		case best == 0:
			best = delay
		case delay > outclassed*max(best, minPatience):
			reserves = append(reserves, Reserve{
				Who: m.index, Until: s.Since.Add(delay), Probe: s.now.Sub(m.Speed.asked) >= probeEvery,
			})
		}
	}
	return reserves
}
