package plan

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

var (
	errBroken   = errors.New("broken upstream")
	errNoAnswer = errors.New("no answer in time")
)

// ErrTryPath is the answer of an upstream that will not give a block by its own CID,
// where a path from the root has yet to be tried.
var ErrTryPath = errors.New("answered 403 to the block's own CID")

// isFault reports whether an upstream has failed for this very block.
func isFault(err error) bool {
	return err != nil && !IsMiss(err) && !isRefusal(err) && !errors.Is(err, upstream.ErrDown) && !errors.Is(err, ErrTryPath)
}

// IsMiss reports whether an upstream has said that it does not have a block.
func IsMiss(err error) bool {
	return errors.Is(err, block.ErrNotFound) || errors.Is(err, upstream.ErrNotHeld) || errors.Is(err, upstream.ErrGaveUp)
}

// IsBusy reports whether an upstream, or its search lane, had no room.
func IsBusy(err error) bool {
	_, busy := errors.AsType[*block.BusyError](err)
	return busy || errors.Is(err, upstream.ErrSearchesFull)
}

// isRefusal reports whether it was this gateway that turned the request away.
func isRefusal(err error) bool {
	_, refused := errors.AsType[*pool.Refusal](err)
	return refused || errors.Is(err, upstream.ErrSearchesFull)
}

// Verdict returns the error for a block that has nothing more to try, or whose
// reader has run out of time.
func Verdict(b Block, candidates []Candidate, timedOut bool) error {
	var said []Said
	for _, c := range candidates {
		err := c.Answer.Err
		if c.Attempt.Form != 0 {
			err = errNoAnswer
		} else if aside := WhyResting(c.State); aside != nil && !errors.Is(err, block.ErrNotFound) {
			err = aside
		}
		if err != nil {
			said = append(said, Said{c.Name, err})
		}
	}
	if said = append(said, b.RouterSaid...); b.Routers == RoutersFull {
		said = append(said, Said{"routers", upstream.ErrSearchesFull})
	}
	return Explain(b.CID.String(), said, timedOut)
}

// WhyResting returns why an upstream is not asked at all, or nil.
func WhyResting(s upstream.State) error {
	switch {
	case errors.Is(s.Cause, upstream.ErrSpent):
		return &spentError{s.Cause, s.Wait}
	case s.Health == upstream.Paused:
		return &block.BusyError{Reason: "it asked for a pause", RetryAfter: s.Wait}
	case s.Health == upstream.Down:
		return errors.New("down: " + s.Cause.Error())
	}
	return nil
}

// Spent is the reason of a refusal that an upstream's cap has caused.
const Spent = "spent"

// A spentError says which cap of an upstream is spent, and for how long.
type spentError struct {
	error
	wait time.Duration
}

// Explain sums up why subject was not to be had. It is a miss only if all said no.
func Explain(subject string, said []Said, timedOut bool) error {
	var soonest *block.BusyError
	var broken, gaveUp bool
	var lines string
	for _, s := range said {
		busy, text := asBusy(s.Err)
		switch {
		case busy != nil:
			if soonest == nil || busy.RetryAfter < soonest.RetryAfter {
				soonest = busy
			}
		case errors.Is(s.Err, upstream.ErrGaveUp):
			gaveUp = true
		case isTimeout(s.Err):
			timedOut = true
		case !errors.Is(s.Err, block.ErrNotFound):
			broken = true
		}
		lines += "\n  " + s.Name + ": " + text
	}
	kind, format := block.ErrNotFound, "no upstream has %s"
	switch {
	case soonest != nil && soonest.Reason == store.Indexing:
		kind, format = soonest, "no upstream has %s so far"
	case soonest != nil && soonest.Reason == Spent:
		kind, format = soonest, "a cap keeps %s from being fetched now"
	case soonest != nil:
		kind, format = soonest, "too busy to fetch %s now"
	case timedOut, gaveUp && !broken: // a fault says more than a search in vain
		kind, format = context.DeadlineExceeded, "%s did not arrive in time"
	case broken:
		kind, format = errBroken, "could not get %s from the upstreams"
	}
	return &failure{kind, fmt.Sprintf(format, subject) + lines}
}

// asBusy returns err as a refusal with its reason for the metrics, if it is one.
func asBusy(err error) (_ *block.BusyError, text string) {
	if refused, ok := errors.AsType[*pool.Refusal](err); ok {
		reason := string(refused.Reason)
		return &block.BusyError{Reason: reason, RetryAfter: refused.RetryAfter}, "saturated (" + reason + ")"
	}
	if errors.Is(err, store.ErrPending) {
		return &block.BusyError{Reason: store.Indexing, RetryAfter: 2 * time.Second}, err.Error()
	}
	if busy, ok := errors.AsType[*block.BusyError](err); ok {
		return &block.BusyError{Reason: "upstreams_paused", RetryAfter: busy.RetryAfter}, err.Error()
	}
	if spent, ok := errors.AsType[*spentError](err); ok {
		return &block.BusyError{Reason: Spent, RetryAfter: spent.wait}, err.Error()
	}
	if errors.Is(err, upstream.ErrSearchesFull) {
		return &block.BusyError{Reason: "search_lane", RetryAfter: 2 * time.Second}, err.Error()
	}
	return nil, err.Error()
}

func isTimeout(err error) bool {
	return errors.Is(err, upstream.ErrStalled) || errors.Is(err, errNoAnswer) ||
		errors.Is(err, upstream.ErrUnanswered) || errors.Is(err, context.DeadlineExceeded)
}

// Refusal returns the error for a request that is turned away at the door.
func Refusal(reason, message string) error {
	return &failure{&block.BusyError{Reason: reason, RetryAfter: time.Second}, message}
}

// A failure explains itself in its message, and unwraps to its kind alone:
// block.ErrNotFound, a *block.BusyError, context.DeadlineExceeded or errBroken.
type failure struct {
	kind    error
	message string
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.kind }
