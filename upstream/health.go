package upstream

import (
	"cmp"
	"errors"
	"net/http"
	"syscall"
	"time"
)

// Health says whether an upstream is being used. It is a separate question
// from whether it has a free slot.
type Health string

// An upstream that is not Up is set aside for a while, then tried with one
// request, and taken back if that goes well.
const (
	Up          Health = "up"
	Paused      Health = "paused"      // it sent Retry-After, and meant it
	Down        Health = "down"        // it cannot be reached, or hangs
	Distrusted  Health = "distrusted"  // it answers, but with errors or wrong bytes
	Rejecting   Health = "rejecting"   // it refuses everything, as with 401 or 403
	Misdirected Health = "misdirected" // something else answers in its place
)

// Suspect reports whether an upstream is set aside for what it answers. It may
// still have a block, so a Purpose with LastResort gets a slot.
func (h Health) Suspect() bool { return h == Distrusted || h.shutOut() }

func (h Health) shutOut() bool { return h == Rejecting || h == Misdirected }

const (
	maxPause     = time.Minute
	firstAside   = time.Second // doubled after each failed trial
	longestDown  = 8 * time.Second
	longestDoubt = 30 * time.Second
	// trialTime is how long a trial, which may turn out to be a search or a
	// long CAR, holds up the next.
	trialTime = 3 * time.Second

	// In an outage the time between trials is a share of its length so far, so
	// waiting for one adds no more than that share. A refused connection costs
	// the upstream nothing, and is tried more often.
	outageShare    = 10
	quickestTrial  = 20 * time.Millisecond
	longestRefused = time.Second

	// An upstream is broken after failuresInARow with no good answer for
	// quietTime. Failures come back sooner than blocks do, so without the
	// second condition a few unlucky ones in a burst would be enough.
	failuresInARow = 5
	quietTime      = 250 * time.Millisecond

	// unavailableFor is how long nothing but 503 must come for that to be an
	// outage behind a load balancer, and not an overload.
	unavailableFor = 2 * time.Second

	// Wrong bytes add lieScore, a good block takes off 1, and above maxLies an
	// upstream is distrusted. One damaged block counts once.
	lieScore = 8
	maxLies  = 16
)

// health decides when an upstream is set aside and when it is taken back.
type health struct {
	state    Health
	since    time.Time     // when it left Up
	until    time.Time     // of the next trial
	aside    time.Duration // how long it was set aside for
	trialEnd time.Time     // when the trial under way stops holding up the next
	outage   bool          // it is Down because nothing, or only a proxy, answers
	wentDown time.Time     // when the latest outage was found, even if it is over
	cause    error
	failures int
	answered time.Time
	first503 time.Time // of those that have come in a row
	lies     int
	lastLie  string
}

// admits reports whether a request may start now, and whether as the trial.
func (h *health) admits(now time.Time, lastResort bool) (ok, trial bool) {
	if h.state == Up {
		return true, false
	}
	trial = !now.Before(h.nextTrial())
	return trial || lastResort && h.state.Suspect(), trial
}

func (h *health) nextTrial() time.Time {
	if h.trialEnd.After(h.until) {
		return h.trialEnd
	}
	return h.until
}

func (h *health) beginTrial(now time.Time, latency time.Duration) {
	h.trialEnd = now.Add(trialTime)
	if h.outage {
		h.trialEnd = now.Add(min(h.aside+2*latency, trialTime))
	}
}

// wait returns about how long it is until the upstream may be asked.
func (h *health) wait(now time.Time) time.Duration {
	switch {
	case h.state == Up:
		return 0
	case h.state == Paused || !now.Before(h.trialEnd):
		return max(h.until.Sub(now), 0)
	case h.outage:
		return quickestTrial
	}
	return quietTime // the trial may hang, and nobody should queue behind it
}

// brokeOff reports whether an outage explains the failure of a request that
// began at start. A slow reader may find out when the upstream is back.
func (h *health) brokeOff(start time.Time) bool { return h.outage || !start.After(h.wentDown) }

// answer notes a proper answer, which with a verified block proves honesty
// too. Only a trial ends a pause: other answers were asked for before it.
func (h *health) answer(now time.Time, trial, verified bool) {
	h.failures, h.answered, h.first503 = 0, now, time.Time{}
	if verified {
		h.lies = max(h.lies-1, 0)
	}
	switch {
	case !trial:
	case h.state.shutOut(), h.state == Distrusted && h.lies > 0 && !verified:
		h.until = now.Add(h.aside)
	default:
		h.takeBack()
	}
}

func (h *health) takeBack() {
	h.state, h.since, h.aside, h.outage, h.cause = Up, time.Time{}, 0, false, nil
	h.lies = min(h.lies, maxLies) // its next lie is one too many
}

// fail notes a failure, which leads to state if there are enough of them.
func (h *health) fail(now time.Time, trial bool, state Health, cause error) {
	h.failures++
	if trial || h.state == Up && h.failures >= failuresInARow && now.Sub(h.answered) >= quietTime {
		h.setAside(now, state, cause)
	}
}

func (h *health) lie(now time.Time, trial bool, key string, cause error) {
	if key != h.lastLie {
		h.lies, h.lastLie = min(h.lies+lieScore, maxLies+lieScore), key
	}
	if trial || h.state == Up && h.lies > maxLies {
		h.setAside(now, Distrusted, cause)
	}
}

func (h *health) pause(now time.Time, wait time.Duration, cause error) {
	if until := now.Add(min(wait, maxPause)); h.state != Paused || until.After(h.until) {
		h.enter(now, Paused, until, cause)
	}
}

// unavailable notes a 503 without Retry-After, and reports whether it is part of
// an outage. An upstream that is at work on other requests is only overloaded.
func (h *health) unavailable(now time.Time, trial, alone bool) bool {
	first := cmp.Or(h.first503, now)
	if h.outage && trial || !h.outage && alone && now.Sub(first) >= unavailableFor {
		h.gone(now, statusError(http.StatusServiceUnavailable))
	} else {
		h.answer(now, trial, false)
	}
	h.first503 = first
	return h.outage
}

// gone notes the start of an outage, or a failed trial within one.
func (h *health) gone(now time.Time, cause error) {
	if !h.outage {
		h.wentDown = now
	}
	longest := longestDown
	if errors.Is(cause, syscall.ECONNREFUSED) {
		longest = longestRefused
	}
	h.aside = min(max(now.Sub(h.wentDown)/outageShare, quickestTrial), longest)
	h.enter(now, Down, now.Add(h.aside), cause)
	h.outage = true
}

func (h *health) setAside(now time.Time, state Health, cause error) {
	longest := longestDown
	if state == Distrusted {
		longest = longestDoubt
	}
	h.aside = min(max(2*h.aside, firstAside), longest)
	h.enter(now, state, now.Add(h.aside), cause)
}

func (h *health) enter(now time.Time, state Health, until time.Time, cause error) {
	if h.state == Up {
		h.since = now
	}
	h.state, h.until, h.cause, h.outage = state, until, cause, false
}
