package retriever

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/upstream"
)

// abandon ends an attempt that nobody needs any more, or that is to blame for
// a wait that another upstream has ended. Its other riders then move on too.
func (r *Retriever) abandon(a *attempt, blame bool) {
	switch {
	case a.ended:
	case a.source == nil:
		a.ticket.Cancel() // if it is too late for that, run sees that it has no riders
	case blame && a.form == retrieval:
		if !a.trail.heldBy(a.source) {
			a.source.guessed(false)
		}
		a.cancel(a.fault())
	case len(a.riders) == 0 && len(a.users) == 0:
		a.watchdog.Reset(lingerTime)
	}
}

// fault returns what a late attempt's upstream is to blame for, or nil.
func (a *attempt) fault() error {
	quiet := time.Since(a.progress)
	switch {
	case quiet > slowPatience/2 && (a.source.Cache || a.trail.note(a.source).stance == holds):
		return upstream.ErrStalled
	case quiet > hangPatience:
		return upstream.ErrUnanswered
	}
	return nil
}

// settle takes in how an attempt ended, and moves on the fetches that it left.
func (r *Retriever) settle(a *attempt, err error) {
	now := time.Now()
	a.ended = true
	if a.hangWatch != nil {
		a.hangWatch.Stop()
	}
	r.expire(a)
	// A CAR that lacks a block says nothing of it, unless that is its root.
	inconclusive := a.car != nil && (err == nil || errors.Is(err, upstream.ErrUnsupported) ||
		isMiss(err) && a.car.Root != a.cid)
	badCAR := inconclusive || a.car != nil && !isMiss(err) && !isBusy(err)
	answered := a.source != nil && !inconclusive && !errors.Is(err, context.Canceled)
	if answered {
		r.learn(a, err, now)
	}
	if a.form == search && errors.Is(err, upstream.ErrNotHeld) {
		err = upstream.ErrGaveUp // it was asked to look, so this is final
	}

	for _, f := range a.ridersInOrder() {
		f.detach(a)
		if answered && f == a.lead {
			f.note(a.source, err, now)
		}
		if badCAR && (f == a.lead || a.selection == nil) {
			f.noCAR = true
		}
		if f != a.lead && !f.urgent() && len(f.attempts) == 0 {
			f.opener.enqueue(f)
			defer f.opener.pump() // once all are back, so that they can travel together
		} else {
			r.advance(f)
		}
	}
}

// learn notes what an upstream's answer says of the root.
func (r *Retriever) learn(a *attempt, err error, now time.Time) {
	switch {
	case isMiss(err):
		a.trail.missed(a.source, now)
		if a.source.Cache {
			r.stats.SharedMisses++
		}
	case err == nil && a.form == query:
		a.trail.found(a.source, false, now)
	}
}
