package upstream

import "time"

// Health says whether an upstream is being used. It is a separate question
// from whether it has a free slot.
type Health string

// An upstream that is not Up is set aside for a while, then tried with one
// request, and taken back if that goes well.
const (
	Up         Health = "up"
	Paused     Health = "paused"     // it sent Retry-After
	Down       Health = "down"       // it cannot be reached, or hangs
	Distrusted Health = "distrusted" // it answers, but with errors or wrong bytes
)

const (
	maxPause     = time.Minute
	firstAside   = time.Second // doubled after each failed trial
	longestDown  = 8 * time.Second
	longestDoubt = 30 * time.Second
	// trialTime is how long a trial, which may turn out to be a search or a
	// long CAR, holds up the next.
	trialTime = 3 * time.Second

	// An upstream is broken after failuresInARow with no good answer for
	// quietTime. Failures come back sooner than blocks do, so without the
	// second condition a few unlucky ones in a burst would be enough.
	failuresInARow = 5
	quietTime      = 250 * time.Millisecond

	// Wrong bytes add lieScore, a good block takes off 1, and above maxLies an
	// upstream is distrusted. One damaged block counts once.
	lieScore = 8
	maxLies  = 16
)

// health decides when an upstream is set aside and when it is taken back.
type health struct {
	state    Health
	until    time.Time     // of the next trial
	aside    time.Duration // how long it was set aside for
	trialEnd time.Time     // when the trial under way stops holding up the next
	cause    error
	failures int
	answered time.Time
	lies     int
	lastLie  string
}

// admits reports whether a request may start now, and whether as the trial.
func (h *health) admits(now time.Time, lastResort bool) (ok, trial bool) {
	if h.state == Up {
		return true, false
	}
	trial = !now.Before(h.nextTrial())
	return trial || lastResort && h.state == Distrusted, trial
}

func (h *health) nextTrial() time.Time {
	if h.trialEnd.After(h.until) {
		return h.trialEnd
	}
	return h.until
}

// answer notes a proper answer, which with a verified block proves honesty
// too. Only a trial ends a pause: other answers were asked for before it.
func (h *health) answer(now time.Time, trial, verified bool) {
	h.failures, h.answered = 0, now
	if verified {
		h.lies = max(h.lies-1, 0)
	}
	switch {
	case h.state == Distrusted && h.lies > 0 && !verified:
		if trial {
			h.until = now.Add(h.aside)
		}
	case trial:
		h.state, h.aside, h.cause = Up, 0, nil
		h.lies = min(h.lies, maxLies) // its next lie is one too many
	}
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
		h.state, h.until, h.cause = Paused, until, cause
	}
}

func (h *health) setAside(now time.Time, state Health, cause error) {
	longest := longestDown
	if state == Distrusted {
		longest = longestDoubt
	}
	h.aside = min(max(2*h.aside, firstAside), longest)
	h.state, h.until, h.cause = state, now.Add(h.aside), cause
}
