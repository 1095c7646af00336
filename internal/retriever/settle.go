package retriever

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/upstream"
)

// lingerTime is how long a request that nobody waits for may take to end by
// itself. To cancel it costs its connection, and frees its slot while the
// upstream may still be working on it.
const lingerTime = 250 * time.Millisecond

// wanted reports whether anybody waits for what a may bring.
func (a *attempt) wanted() bool {
	return len(a.fetches) > 0 || a.bundle != nil && len(a.bundle.users) > 0
}

// abandon ends an attempt if nobody needs it any more.
func (r *Retriever) abandon(a *attempt) {
	switch {
	case a.wanted():
	case a.state == queued:
		if a.ticket.Cancel() { // if it is too late for that, start sees that its fetch has ended
			a.tell(context.Canceled)
		}
	case a.state == running:
		r.watch(a, lingerTime)
	}
}

// overtake ends a late attempt whose block another upstream has brought. The
// other fetches that wait for it then move on too. If there are none, and its
// upstream has been silent all the while, it runs on to show how slow that is.
func (r *Retriever) overtake(a *attempt) {
	if a.Form != plan.Retrieval {
		r.abandon(a)
		return
	}
	now := time.Now()
	c := r.candidate(a, now)
	if c.SeemsToLack(now) {
		r.opts.Fleet.Missed(a.root, a.upstream, now)
	}
	if blame := c.Blame(now); blame != nil || a.wanted() || !c.Speed.SilentSince(a.Started) {
		a.cancel(blame)
	} else {
		r.watch(a, probeTimeout)
	}
}

func (r *Retriever) candidate(a *attempt, now time.Time) *plan.Candidate {
	c := r.opts.Fleet.Candidate(now, a.upstream, a.root)
	c.Attempt = a.Attempt
	return &c
}

// watch looks at a running attempt after d. It ends one that nobody wants, and
// looks out for a CAR that hangs: until a reader gets to its fetches they set no
// alarm, and that reader may be waiting for the CAR's slot or executor.
func (r *Retriever) watch(a *attempt, d time.Duration) {
	if a.watch != nil {
		a.watch.Reset(d)
		return
	}
	a.watch = r.after(d, func() {
		if a.state == settled {
			return
		}
		now := time.Now()
		hangs := a.Form == plan.Retrieval && !now.Before(r.candidate(a, now).HangsAt())
		if a.watch.Reset(plan.HangTime); !a.wanted() || hangs && len(a.fetches) == 0 {
			a.cancel(nil)
		} else if hangs {
			r.advance(a.inOrder()[0])
		}
	})
}

// settle takes in how an attempt ended, and moves on the fetches that it left.
func (r *Retriever) settle(a *attempt, err error) {
	sent, car := a.state == running, a.bundle != nil
	if a.state = settled; a.watch != nil {
		a.watch.Stop()
	}
	r.stopClock(a, outcomeOf(err), time.Now())
	switch f := a.lead; {
	case !sent || f == nil || a.fetches[f.key] != f:
	case car && a.bundle.byPath:
		err = r.afterPath(a, f, err)
	default:
		err = r.afterCID(a, f, err)
	}
	// A CAR that lacks a block says nothing of it, unless that is its root, or there
	// is no other way to ask for it.
	inconclusive := car && (err == nil || errors.Is(err, upstream.ErrUnsupported) ||
		plan.IsMiss(err) && a.bundle.car.Root != a.cid && !a.bundle.byPath)
	badCAR := inconclusive || car && !plan.IsMiss(err) && !plan.IsBusy(err) &&
		!errors.Is(err, upstream.ErrDown) && !errors.Is(err, plan.ErrTryPath)
	answered := sent && !inconclusive && !errors.Is(err, context.Canceled)
	switch {
	case answered && plan.IsMiss(err):
		r.opts.Fleet.Missed(a.root, a.upstream, time.Now())
	case answered && err == nil && a.Form == plan.Query:
		r.opts.Fleet.Found(a.root, a.upstream, false, time.Now())
	}
	if a.Form == plan.Search && errors.Is(err, upstream.ErrNotHeld) {
		err = upstream.ErrGaveUp // it was asked to look, so this is final
	}

	left := a.inOrder()
	for _, f := range left {
		f.detach(a)
		f.noCAR = f.noCAR || badCAR && (f == a.lead || a.bundle.selection == nil)
		if f == a.lead && answered {
			f.note(a.upstream, err)
		} else if f != a.lead && !f.awaited() && len(f.attempts) == 0 {
			f.lead().session.enqueue(f)
		}
	}
	for _, f := range left { // only now that all are back, so that they can travel together
		if r.advance(f); f.state == waiting {
			f.lead().session.pump()
		}
	}
	if car {
		r.finish(a.bundle)
	}
}

// outcomeOf returns what the end of a request that has brought no block says of speed.
func outcomeOf(err error) plan.Outcome {
	switch {
	case err == nil:
		return plan.Served
	case errors.Is(err, context.Canceled), errors.Is(err, upstream.ErrStalled), errors.Is(err, upstream.ErrUnanswered):
		return plan.GivenUp
	}
	return plan.Declined
}

// inOrder returns a's fetches in the order in which they were wanted.
func (a *attempt) inOrder() []*fetch {
	if len(a.fetches) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(a.fetches), func(f, g *fetch) int { return cmp.Compare(f.serial, g.serial) })
}
