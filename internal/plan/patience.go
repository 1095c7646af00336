package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/upstream"
)

const (
	// HangTime is the least time after which a request counts as hanging, and
	// the time for an upstream whose speed is unknown.
	HangTime = time.Second

	minPatience = 10 * time.Millisecond
	// An upstream is given its usual time, but no more than slowPatience while
	// another is four times as quick.
	slowPatience = 500 * time.Millisecond
	// dripPatience is the time for a whole CAR that keeps moving, if another
	// upstream is eight times as quick.
	dripPatience = 2 * time.Second
	// searchPatience is the head start of a search on the next tier.
	searchPatience = time.Second
)

// usualTime is how long nearly all of a candidate's answers take, or 0 if unknown.
func (c *Candidate) usualTime() time.Duration {
	if c.Latency == 0 {
		return 0
	}
	return max(2*c.Latency, c.Latency+4*c.Deviation, minPatience)
}

// HangsAt returns when a candidate's running attempt is past being slow.
func (c *Candidate) HangsAt() time.Time {
	return c.Attempt.Progress.Add(max(HangTime, 4*cmp.Or(c.usualTime(), HangTime)))
}

// Blame returns the cause to cancel a candidate's retrieval with, now that
// another has brought the block. It is nil if the candidate was only slower.
func (c *Candidate) Blame(now time.Time) error {
	switch quiet := now.Sub(c.Attempt.Progress); {
	case quiet > HangTime/4 && c.Holding == Holds:
		return upstream.ErrStalled
	case quiet > HangTime:
		return upstream.ErrUnanswered
	}
	return nil
}

// await waits until all attempts of the given forms are late.
func (s *situation) await(forms ...Form) Step {
	var until time.Time
	for _, m := range s.all {
		if !slices.Contains(forms, m.Attempt.Form) {
			continue
		}
		if !m.Attempt.running() {
			return Step{Do: Wait} // a queue is no reason to add to it
		}
		if late := s.lateAt(m); late.After(until) {
			until = late
		}
	}
	return s.waitUntil(until)
}

// lateAt returns when m's attempt is late. Read-ahead is only when it hangs.
func (s *situation) lateAt(m member) time.Time {
	if !s.Awaited {
		return m.HangsAt()
	}
	if m.Attempt.Form == Search {
		return m.Attempt.Progress.Add(searchPatience)
	}
	usual, rival := cmp.Or(m.usualTime(), HangTime), s.quickestBeside(m)
	if rival == 0 {
		return m.Attempt.Progress.Add(usual)
	}
	late := m.Attempt.Progress.Add(min(usual, max(slowPatience, 4*rival)))
	if whole := m.Attempt.Started.Add(max(dripPatience, 8*rival)); whole.Before(late) {
		return whole
	}
	return late
}

// quickestBeside returns the least usual time of those that could stand in for
// m, or 0.
func (s *situation) quickestBeside(m member) (least time.Duration) {
	for _, other := range s.all {
		if other.index == m.index || other.Rank > m.Rank || other.Holding == Lacks || other.Wait > 0 {
			continue
		}
		if usual := other.usualTime(); usual > 0 && (least == 0 || usual < least) {
			least = usual
		}
	}
	return least
}

// awaitSlow waits for a tier's late attempts until they hang. To be late is
// reason to hedge within a tier, but not to turn to the next one, which may be
// paid for, or to the routers.
func (s *situation) awaitSlow(tier group) (step Step) {
	for _, m := range tier {
		wait := searchPatience
		if m.retrieving() && m.Holding == Holds {
			wait = m.HangsAt().Sub(m.Attempt.Progress)
		}
		step = sooner(step, s.waitUntil(m.Attempt.Progress.Add(min(wait, s.Timeout/2))))
	}
	return step
}
