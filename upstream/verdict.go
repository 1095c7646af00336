package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/limiter"
)

const (
	controlEvery   = time.Second
	controlTimeout = 2 * time.Second
)

// ErrStalled is the cause to cancel a request with when it has made no progress
// for far too long, on a block that the upstream is known to hold. It counts
// against the upstream's health, but not against its limit.
var ErrStalled = errors.New("stalled")

// ErrUnanswered is the cause for the same where the upstream may be searching.
// It counts as ErrStalled only if the upstream answers nothing else either.
var ErrUnanswered = errors.New("no answer")

// emptyCID is the inline CID that every trustless gateway answers for.
var emptyCID = cid.MustParse("bafkqaaa")

// A result is how a request ended.
type result struct {
	err      error
	cid      cid.Cid
	verified bool // it brought a good block
	excused  bool // its failure is tied to what was asked for
	unsent   bool // the store has no such request, so it has said nothing
}

// A control tells a failing upstream from one that fails for certain CIDs, as
// those do that answer 500 for a block that they lack, or search for it without
// end. After such a request it is asked for a block that it has served.
type control struct {
	served cid.Cid
	at     time.Time
	passed bool
}

// end judges the request, frees the slot and returns the error for the caller.
func (s *Slot) end(ctx context.Context, r result) error {
	cancelled := r.err != nil && ctx.Err() != nil
	if cancelled {
		r.err = context.Cause(ctx)
		if errors.Is(r.err, ErrUnanswered) && !s.store.passesControl(ctx) {
			r.err = ErrStalled
		}
	} else if status, ok := errors.AsType[statusError](r.err); ok && !r.excused {
		if r.excused = s.store.passesControl(ctx); !r.excused {
			r.err = status
		}
	}

	now, store := time.Now(), s.store
	store.mu.Lock()
	before := store.health.state
	outcome, signal := s.judge(now, r, cancelled)
	s.free(now, signal)
	if s.trial {
		store.endTrial(!cancelled && !r.unsent)
	}
	state, cause := store.health.state, store.health.cause
	store.mu.Unlock()

	s.cancel(nil)
	store.signal()
	if store.opts.OnRequest != nil {
		store.opts.OnRequest(outcome, s.bytes, now.Sub(s.start))
	}
	if state != before && store.opts.OnHealth != nil {
		store.opts.OnHealth(state, cause)
	}
	return r.err
}

// judge tells health what a result means, and returns what it means for the
// metrics and for the limiter.
func (s *Slot) judge(now time.Time, r result, cancelled bool) (string, limiter.Outcome) {
	store, health := s.store, &s.store.health
	busy, refused := errors.AsType[*block.BusyError](r.err)
	switch {
	case r.unsent:
		return "cancelled", limiter.Ignored
	case r.verified:
		health.answer(now, s.trial, true)
		store.control.served = r.cid
		if !s.purpose.Search {
			store.pace.took(now.Sub(s.start))
		}
		return "ok", limiter.Succeeded
	case r.err == nil: // too quick to stand for a block's latency
		health.answer(now, s.trial, false)
		return "ok", limiter.Ignored
	case errors.Is(r.err, ErrStalled):
		if health.fail(now, s.trial, Down, r.err); health.state == Down {
			store.abortAll()
		}
		return "failed", limiter.Ignored
	case cancelled:
		if s.trial {
			health.until = now.Add(health.aside)
		}
		return "cancelled", s.givenUp()
	case isMiss(r.err):
		health.answer(now, s.trial, false)
		return "miss", limiter.Ignored
	case refused:
		if busy.RetryAfter > 0 {
			health.pause(now, busy.RetryAfter, r.err)
			store.paused = now
		} else {
			health.answer(now, s.trial, false)
		}
		return "refused", limiter.Refused
	case errors.Is(r.err, block.ErrMismatch):
		health.lie(now, s.trial, block.Key(r.cid), r.err)
		return "invalid", limiter.Ignored
	case r.excused:
		health.answer(now, s.trial, false)
		return "failed", limiter.Ignored
	case isStatus(r.err):
		health.fail(now, s.trial, Distrusted, r.err)
	default:
		health.fail(now, s.trial, Down, r.err)
	}
	return "failed", limiter.Failed
}

func isMiss(err error) bool {
	return errors.Is(err, block.ErrNotFound) || errors.Is(err, ErrNotHeld) ||
		errors.Is(err, ErrGaveUp) || errors.Is(err, ErrUnsupported)
}

func (s *Slot) free(now time.Time, signal limiter.Outcome) {
	store := s.store
	delete(store.open, s)
	s.silence.Stop()
	if s.overdue != nil {
		s.overdue.Stop()
	}
	if s.detached {
		store.detached--
	}
	if s.permit == nil {
		store.searches--
	} else {
		if signal == limiter.Succeeded {
			s.permit.Expect(s.bytes)
		}
		s.permit.Release(now, signal)
	}
}

// endTrial makes way for the next trial. If this one has decided the matter,
// the slow ones that it overtook have no say any more.
func (s *LimitedStore) endTrial(decided bool) {
	s.health.trialEnd = time.Time{}
	for slot := range s.open {
		slot.trial = slot.trial && !decided
	}
}

// abortAll ends the requests to an upstream that hangs, so that their blocks
// are fetched elsewhere at once and not one hedge at a time.
func (s *LimitedStore) abortAll() {
	for slot := range s.open {
		if slot.cancel != nil && !slot.trial {
			slot.cancel(errors.New("set aside for stalling"))
		}
	}
}

// passesControl runs the control in the caller's slot, unless it ran just now.
func (s *LimitedStore) passesControl(ctx context.Context) bool {
	now := time.Now()
	s.mu.Lock()
	last := s.control
	due := now.Sub(last.at) >= controlEvery
	if due {
		s.control.at, s.control.passed = now, true // until shown otherwise
	}
	s.mu.Unlock()
	if !due {
		return last.passed
	}

	if !last.served.Defined() {
		last.served = emptyCID
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlTimeout)
	defer cancel()
	err := s.store.Stat(ctx, last.served)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.control.passed = err == nil || isMiss(err)
	return s.control.passed
}
