package retriever

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

// An answer is the last thing that a source said of a fetch's block.
type answer struct {
	source *source
	err    error // nil for a yes to a query
	at     time.Time
	faults int
}

func (f *fetch) answerOf(s *source) *answer {
	for i := range f.answers {
		if f.answers[i].source == s {
			return &f.answers[i]
		}
	}
	return nil
}

func (f *fetch) note(s *source, err error, now time.Time) {
	a := f.answerOf(s)
	if a == nil {
		f.answers = append(f.answers, answer{source: s})
		a = &f.answers[len(f.answers)-1]
	}
	a.err, a.at = err, now
	fault := err != nil && !isMiss(err) && !isRefusal(err)
	if fault {
		a.faults++
		if f.firstFault.IsZero() {
			f.firstFault = now
		}
	}
	if (err == nil || fault) && !s.Cache {
		f.refusable = false // what follows is a retrieval after a query, or a retry
	}
}

func isMiss(err error) bool {
	return errors.Is(err, block.ErrNotFound) || errors.Is(err, upstream.ErrNotHeld) || errors.Is(err, upstream.ErrGaveUp)
}

// isRefusal reports whether it was this gateway that turned the request away.
func isRefusal(err error) bool {
	_, refused := errors.AsType[*pool.Refusal](err)
	return refused || errors.Is(err, upstream.ErrSearchesFull)
}

// A failure explains itself in its message, and unwraps to its kind alone:
// block.ErrNotFound, a *block.BusyError, context.DeadlineExceeded or errBroken.
type failure struct {
	kind    error
	message string
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.kind }

var errBroken = errors.New("broken upstream")

func refusal(reason string, retryAfter time.Duration, message string) error {
	return &failure{&block.BusyError{Reason: reason, RetryAfter: retryAfter}, message}
}

// A tally sums up what the upstreams said. It is a miss only if all said no.
type tally struct {
	lines            []string
	busy             *block.BusyError
	broken, timedOut bool
}

var errNoAnswer = errors.New("no answer in time")

func (t *tally) add(name string, err error) {
	text := err.Error()
	busy, isBusy := errors.AsType[*block.BusyError](err)
	refused, isRefused := errors.AsType[*pool.Refusal](err)
	switch {
	case isRefused:
		busy, text = &block.BusyError{Reason: string(refused.Reason), RetryAfter: refused.RetryAfter}, "saturated ("+string(refused.Reason)+")"
	case isBusy:
		busy = &block.BusyError{Reason: "upstreams_paused", RetryAfter: busy.RetryAfter}
	case errors.Is(err, upstream.ErrSearchesFull):
		busy = &block.BusyError{Reason: "search_lane", RetryAfter: 2 * time.Second}
	case errors.Is(err, upstream.ErrGaveUp), errors.Is(err, upstream.ErrStalled),
		errors.Is(err, errNoAnswer), errors.Is(err, upstream.ErrUnanswered), errors.Is(err, context.DeadlineExceeded):
		t.timedOut = true
	case !errors.Is(err, block.ErrNotFound):
		t.broken = true
	}
	if busy != nil && (t.busy == nil || busy.RetryAfter < t.busy.RetryAfter) {
		t.busy = busy
	}
	t.lines = append(t.lines, name+": "+text)
}

// addResting counts a source that is set aside, and reports whether it is.
func (t *tally) addResting(s *source) bool {
	state := s.Store.State()
	switch state.Health {
	case upstream.Paused:
		t.add(s.Name, &block.BusyError{Reason: "it asked for a pause", RetryAfter: state.Wait})
	case upstream.Down:
		t.add(s.Name, errors.New("down: "+state.Cause.Error()))
	default:
		return false
	}
	return true
}

func (t *tally) err(subject string) error {
	kind, format := block.ErrNotFound, "no upstream has %s"
	switch {
	case t.busy != nil:
		kind, format = t.busy, "too busy to fetch %s now"
	case t.timedOut:
		kind, format = context.DeadlineExceeded, "%s did not arrive in time"
	case t.broken:
		kind, format = errBroken, "could not get %s from the upstreams"
	}
	return &failure{kind, strings.Join(append([]string{fmt.Sprintf(format, subject)}, t.lines...), "\n  ")}
}

// verdict returns the error for a fetch that has nothing more to try.
func (r *Retriever) verdict(f *fetch) error {
	var t tally
	for _, s := range r.sourcesFor(f.trail) {
		a := f.answerOf(s)
		switch {
		case s.Cache:
		case f.asking(s):
			t.add(s.Name, errNoAnswer)
		case a != nil && errors.Is(a.err, block.ErrNotFound):
			t.add(s.Name, a.err)
		case t.addResting(s):
		case a != nil && a.err != nil:
			t.add(s.Name, a.err)
		}
	}
	if f.routed {
		for _, said := range f.trail.routerSaid {
			t.add(said.name, said.err)
		}
	}
	t.timedOut = t.timedOut || f.urgent() && !time.Now().Before(f.deadline)
	return t.err(f.cid.String())
}
