package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/limiter"
)

// ErrStalled is the cause to cancel a request with when it has made no progress
// for far too long, on a block that the upstream is known to hold. It counts
// against the upstream's health, but not against its limit.
var ErrStalled = errors.New("stalled")

// ErrUnanswered is the cause for the same where the upstream may be searching.
// It counts as ErrStalled only if the upstream answers nothing else either.
var ErrUnanswered = errors.New("no answer")

// ErrDown says that a request failed because the upstream is away, and not
// because of what was asked for. State.Wait says when to ask again.
var ErrDown = errors.New("down")

// A result is how a request ended.
type result struct {
	err      error
	cid      cid.Cid
	verified bool // it brought a good block
	excused  bool // its failure is tied to what was asked for
	unsent   bool // the store has no such request, so it has said nothing

	// These are filled in by examine.
	cancelled bool
	passed    bool   // the control found the upstream working
	shows     Health // if set, the upstream would have answered anything so
	finding   error  // what the control got, if that showed it
}

// end judges the request, frees the slot and returns the error for the caller.
func (s *Slot) end(ctx context.Context, r result) error {
	abandoned := r.err != nil && ctx.Err() != nil
	if abandoned {
		r = s.examineCancelled(ctx, r)
	} else {
		r = s.examine(ctx, r)
	}

	now, store := time.Now(), s.store
	store.mu.Lock()
	before := store.health.state
	store.budget.settle(now, s.reserved, s.bytes)
	store.budget.refund(now, r.err)
	s.noteProof(r)
	outcome, signal := s.judge(now, &r)
	store.crowding.ended(now, s, outcome, abandoned && !s.sent.IsZero())
	s.free(now, signal)
	if s.trial {
		store.endTrial(!r.cancelled && !r.unsent)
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

func (s *Slot) examineCancelled(ctx context.Context, r result) result {
	r.err = context.Cause(ctx)
	if errors.Is(r.err, ErrUnanswered) {
		if k := kindOf(s.store.consult(context.WithoutCancel(ctx), ErrStalled, false)); k == faulty || k == silent || k == gone {
			r.err = ErrStalled
		}
	}
	r.cancelled = !is[rootAnswer](r.err)
	return r
}

// examine finds out whether an answer is about what was asked for, or about the
// upstream as a whole.
func (s *Slot) examine(ctx context.Context, r result) result {
	store, k := s.store, kindOf(r.err)
	suspected := k.ofEverything()
	if suspected == "" && (k != faulty || r.excused) {
		return r
	}
	store.mu.Lock()
	state, trial := store.health.state, s.trial
	known := k == gone && store.health.brokeOff(s.start) || state.shutOut() && state == suspected && !trial
	store.mu.Unlock()
	if known {
		r.shows = suspected
		return r
	}

	finding := store.consult(ctx, r.err, trial && suspected.shutOut())
	found := kindOf(finding)
	answers := found == good || found != k && found.ofEverything().shutOut()
	status, hasStatus := errors.AsType[statusError](r.err)
	switch {
	case ctx.Err() != nil:
		r.err, r.cancelled = context.Cause(ctx), true
	case found == k && suspected != "", !answers && state.shutOut() && suspected.shutOut():
		r.shows, r.finding = suspected, finding
	case answers:
		r.passed, r.excused = found == good || suspected.shutOut(), r.excused || hasStatus
	case errors.Is(finding, ErrSpent): // there is no telling, so nobody is blamed
		r.excused = r.excused || hasStatus
	case hasStatus && !r.excused:
		r.err = status // a request of another form would do no better
	}
	return r
}

// noteProof takes note of a sign that the upstream works. That alone takes back
// one that has shut us out, whose misses mean nothing.
func (s *Slot) noteProof(r result) {
	store := s.store
	switch {
	case r.verified || s.bytes > 0:
		store.control.prove(s.start, r.cid)
	case r.err == nil, errors.Is(r.err, ErrNotHeld):
		store.control.prove(s.start, cid.Undef)
	case !r.passed:
		return
	}
	if store.health.state.shutOut() && s.start.After(store.health.since) {
		store.health.takeBack()
	}
}

// judge tells health what a result means, and returns what it means for the
// metrics and for the limiter. It may put a truer error in its place.
func (s *Slot) judge(now time.Time, r *result) (string, limiter.Outcome) {
	store, health := s.store, &s.store.health
	k := kindOf(r.err)
	switch {
	case r.unsent:
		return "cancelled", limiter.Ignored
	case r.verified:
		health.answer(now, s.trial, true)
		if !s.purpose.Search {
			store.pace.took(now.Sub(s.start))
		}
		return "ok", limiter.Succeeded
	case k == good: // too quick to stand for a block's latency
		health.answer(now, s.trial, false)
		return "ok", limiter.Ignored
	case errors.Is(r.err, ErrStalled):
		if s.fail(now, r, Down); health.state == Down {
			store.abortAll()
		}
		return "failed", limiter.Ignored
	case r.cancelled:
		if s.trial {
			health.until = now.Add(health.aside)
		}
		return "cancelled", s.givenUp()
	case r.shows == Down, k == gone && health.brokeOff(s.start):
		if s.trial || !health.brokeOff(s.start) {
			health.gone(now, cmp.Or(r.finding, r.err)) // "refused" says more than "broken"
		}
		r.err = fmt.Errorf("%w: %w", ErrDown, r.err)
		return "failed", limiter.Ignored
	case r.shows != "":
		if r.err = toEverything(r.err); s.trial || health.state != r.shows {
			health.setAside(now, r.shows, r.err)
		}
		return "failed", limiter.Ignored
	case isMiss(r.err):
		health.answer(now, s.trial, false)
		return "miss", limiter.Ignored
	case k == busy:
		r.err = s.refused(now, r.err)
		return "refused", limiter.Refused
	case errors.Is(r.err, block.ErrMismatch):
		health.lie(now, s.trial, block.Key(r.cid), r.err)
		return "invalid", limiter.Ignored
	case r.excused:
		health.answer(now, s.trial, false)
		return "failed", limiter.Ignored
	case isStatus(r.err):
		s.fail(now, r, Distrusted)
	default:
		s.fail(now, r, Down)
	}
	return "failed", limiter.Failed
}

func (s *Slot) fail(now time.Time, r *result, state Health) {
	health := &s.store.health
	if health.fail(now, s.trial, state, r.err); health.state == Down {
		r.err = fmt.Errorf("%w: %w", ErrDown, r.err)
	}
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
			slot.cancel(fmt.Errorf("%w: set aside for stalling", ErrDown))
		}
	}
}
