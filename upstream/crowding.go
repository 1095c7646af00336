package upstream

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// linger is how long an upstream may go on counting a request that we have
	// given up, or has just ended.
	linger = 50 * time.Millisecond
	// drainTime is how long the test of a Retry-After waits for all other
	// requests to end. After that, half of them will do.
	drainTime = time.Second
	// widenAfter is how long a bound that a refusal has set holds unchanged.
	widenAfter = 10 * time.Second
	// A refusal of a lone request proves little if the upstream has passed a test
	// before, and may be full of other clients' requests, or if it may be slow to
	// end those that we gave up. Before a long pause it then gets further tests.
	longPause  = 10 * time.Second
	maxRetests = 3
)

// crowding tells two refusals apart that look the same. A provider that counts
// requests over time means its Retry-After. Kubo, which counts those that are
// open, sends a constant one, and has room again as soon as one of them ends.
//
// So when a refusal comes amid other requests, they are left to end, and one is
// sent alone. If it passes, refusals from then on only lower how many may be
// open. A quota goes on refusing however few they are, down to a request that
// is alone, and then its Retry-After is obeyed.
type crowding struct {
	room, lane narrowing // for all requests, and for searches
	capped     bool      // the latest test passed
	meantUntil time.Time // no test is made before, since one has failed
	retests    int       // that have failed since one passed

	checkRefused time.Time // when the check of a path's root was last refused

	// While a Retry-After is being tested:
	doubtUntil time.Time // when its pause would be over
	refusedAt  time.Time
	test       *Slot

	lastEnd   time.Time
	lingering int // requests given up shortly before givenUp
	givenUp   time.Time
}

// A narrowing is a bound that refusals lower, and that lifts ever faster while
// there are none. The zero value is no bound.
type narrowing struct {
	to int
	at time.Time
}

func (n narrowing) width(now time.Time) int {
	steps := now.Sub(n.at) / widenAfter
	if n.to == 0 || steps > 10 {
		return math.MaxInt
	}
	return n.to + 1<<steps - 1
}

func (n *narrowing) lower(now time.Time, to int) { *n = narrowing{min(n.width(now), max(to, 1)), now} }

func (c *crowding) searchWidth(now time.Time) int {
	return min(c.lane.width(now), max(c.room.width(now)/2, 1))
}

func (c *crowding) doubts(now time.Time) bool { return now.Before(c.doubtUntil) }

// admits reports whether a request may join those that are open, of which some
// are searches. If not, next is when time alone may change that.
func (c *crowding) admits(now time.Time, open, searches int, latency time.Duration) (ok bool, next time.Time) {
	if c.doubts(now) && c.test != nil {
		// A refusal comes at once, so a test that lasts has passed.
		if next = c.test.start.Add(max(searchAfter, 4*latency)); now.Before(next) {
			return false, next
		}
		c.pass()
	}
	switch {
	case !c.doubts(now):
		return open == searches || open < c.room.width(now), time.Time{}
	case open == searches:
		next = c.lastEnd.Add(linger << c.retests)
	case open <= c.room.to/2:
		next = c.refusedAt.Add(drainTime)
	default:
		next = c.doubtUntil
	}
	return !now.Before(next), next
}

func (c *crowding) began(now time.Time, slot *Slot) {
	if c.doubts(now) {
		c.test = slot
	}
}

func (c *crowding) ended(now time.Time, slot *Slot, outcome string, abandoned bool) {
	c.lastEnd = now
	if abandoned {
		c.lingering, c.givenUp = c.lingeringAt(now)+1, now
	}
	if slot == c.test {
		if c.test = nil; c.doubts(now) && (outcome == "ok" || outcome == "miss") {
			c.pass()
		}
	}
}

func (c *crowding) lingeringAt(t time.Time) int {
	if t.Sub(c.givenUp) >= linger {
		return 0
	}
	return c.lingering
}

func (c *crowding) pass() { c.capped, c.retests, c.doubtUntil, c.test = true, 0, time.Time{}, nil }

// means reports whether a Retry-After is to be obeyed. crowd is how many other
// requests the upstream may have had from us, and shed whether searches have
// just been ended to make room.
func (c *crowding) means(now time.Time, slot *Slot, wait time.Duration, crowd int, shed bool) bool {
	alone := crowd == 0 || slot == c.test && !shed
	unsure := (c.capped || now.Sub(c.givenUp) < drainTime) && !now.Before(c.meantUntil)
	if alone && unsure && wait >= longPause && c.retests < maxRetests {
		c.retests, c.refusedAt, c.doubtUntil = c.retests+1, now, now.Add(min(wait, maxPause))
		return false
	}
	if alone && (c.capped || slot == c.test) {
		c.meantUntil = now.Add(rationedFor)
	}
	if alone || now.Before(c.meantUntil) {
		c.room, c.capped, c.retests, c.doubtUntil, c.test = narrowing{}, false, 0, time.Time{}, nil
		return true
	}
	c.room.lower(now, crowd)
	if !c.capped {
		c.refusedAt, c.doubtUntil = now, now.Add(min(wait, maxPause))
	}
	return false
}

// refused acts on a refusal, and returns it without its Retry-After unless that
// is obeyed.
func (s *Slot) refused(now time.Time, err error) error {
	store, c := s.store, &s.store.crowding
	refusal, _ := errors.AsType[*block.BusyError](err)
	others := len(store.open) - 1
	crowd := max(others, s.joined) + c.lingeringAt(s.start)
	keep := others / 2
	if refusal.RetryAfter <= 0 {
		store.shedSearches(now, s, max(keep, 1))
		if refusal.Reason != statusLine(http.StatusServiceUnavailable) {
			store.health.answer(now, s.trial, false)
		} else if store.health.unavailable(now, s.trial, others <= store.searches) {
			return fmt.Errorf("%w: %w", ErrDown, store.health.cause)
		}
		return err
	}
	shed := store.shedSearches(now, s, keep)
	if store.health.state != Up || c.means(now, s, refusal.RetryAfter, crowd, shed) {
		store.health.pause(now, refusal.RetryAfter, err)
		store.paused = now
		return err
	}
	return &block.BusyError{Reason: refusal.Reason}
}

// shedSearches narrows the search lane if more than keep searches may have
// crowded out a request, and ends the newest. It reports whether it ended any.
func (s *LimitedStore) shedSearches(now time.Time, refused *Slot, keep int) bool {
	var searches []*Slot
	for slot := range s.open {
		if slot != refused && slot.permit == nil && slot.cancel != nil && slot.heard.IsZero() {
			searches = append(searches, slot)
		}
	}
	if len(searches) <= keep {
		return false
	}
	s.crowding.lane.lower(now, keep)
	slices.SortFunc(searches, func(a, b *Slot) int { return a.start.Compare(b.start) })
	for _, slot := range searches[keep:] {
		slot.cancel(ErrSearchesFull)
	}
	return true
}
