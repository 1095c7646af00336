package retriever

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

// A form is what an attempt asks for.
type form int

const (
	query     form = iota // whether the upstream holds the block
	retrieval             // the block, and perhaps others with it
	search                // the same, of an upstream that must look for it
)

// An attempt is one action in the pool, and one request to one upstream.
type attempt struct {
	form    form
	cid     cid.Cid
	trail   *trail
	lead    *fetch            // that it was made for; nil in a survey
	riders  map[string]*fetch // that wait for it
	choices []choice          // fixed before it is submitted
	ticket  *pool.Ticket

	// claim sets these under the pool's lock, and only run reads them.
	claimed choice
	slot    *upstream.Slot

	source            *source // set once it runs
	cancel            context.CancelCauseFunc
	release           func() // gives up its executor
	watchdog          *time.Timer
	started, progress time.Time
	late, ended       bool
	bundle
}

// A choice is an upstream that an attempt may go to, and how.
type choice struct {
	source  *source
	purpose upstream.Purpose
}

// ask submits an attempt for f that goes to one of the prospects.
func (r *Retriever) ask(f *fetch, form form, from ...prospect) {
	if !r.tryAsk(f, form, from) {
		r.advance(f)
	} else if from[0].Cache && f.urgent() {
		f.wakeBy(time.Now().Add(slowPatience))
	}
}

// askEach submits an attempt for f to each of the prospects.
func (r *Retriever) askEach(f *fetch, form form, among prospects) {
	all := true
	for i := range among {
		all = r.tryAsk(f, form, among[i:i+1]) && all
	}
	if !all {
		r.advance(f)
	}
}

// tryAsk reports false if the attempt was refused, which it notes in f.
func (r *Retriever) tryAsk(f *fetch, form form, from prospects) bool {
	a := &attempt{form: form, cid: f.cid, trail: f.trail, lead: f}
	var err error
	for _, p := range from {
		purpose := upstream.Purpose{
			HeldOnly:   form != search && f.trail.note(p.source).stance != finds,
			Search:     form == search && !p.state.SearchesFull,
			LastResort: p.state.Health == upstream.Distrusted && p.state.Wait > 0,
			Refusable:  f.refusable,
		}
		if form == search && !purpose.Search && f.refusable {
			err = upstream.ErrSearchesFull
		}
		a.choices = append(a.choices, choice{p.source, purpose})
	}
	if err == nil {
		err = r.submit(a, f.kind(), f.opener)
	}
	if err != nil {
		a.noteForAll(err)
		return false
	}
	for _, other := range f.attempts {
		if other.late && other.source != nil {
			other.release() // or, with few executors, a would wait for what it is to replace
		}
	}
	f.attach(a)
	return true
}

func (a *attempt) noteForAll(err error) {
	for _, c := range a.choices {
		a.lead.note(c.source, err, time.Now())
	}
}

func (r *Retriever) submit(a *attempt, kind pool.Kind, owner *Session) (err error) {
	a.started = time.Now()
	action := pool.Action{
		Kind: kind, Lane: lane(a.choices), Claim: a.claim,
		Run: func(release func()) { r.run(a, release) },
		Expired: func(refusal *pool.Refusal) {
			r.mu.Lock()
			defer r.unlock()
			if f := a.lead; !f.done {
				a.noteForAll(refusal)
				f.detach(a)
				r.advance(f)
			}
		},
	}
	if owner != nil {
		action.Share, action.Cost = &owner.share, owner.cost
	}
	a.ticket, err = r.opts.Pool.Submit(action)
	return err
}

// lane names what an attempt waits for, so that attempts that could take the
// same slots queue together.
func lane(choices []choice) string {
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = c.source.Name
		if c.purpose.Search {
			names[i] += "\x00search"
		}
		if c.purpose.LastResort {
			names[i] += "\x00last"
		}
	}
	slices.Sort(names)
	return strings.Join(names, "\n")
}

// claim takes the first free slot. If every choice has been set aside while
// the attempt was queued, it lets it run without one, to be planned anew.
func (a *attempt) claim() bool {
	for _, c := range a.choices {
		if a.slot = c.source.Store.TryAcquire(c.purpose); a.slot != nil {
			a.claimed = c
			return true
		}
	}
	return !slices.ContainsFunc(a.choices, func(c choice) bool {
		state := c.source.Store.State()
		return state.Wait == 0 || c.purpose.LastResort && state.Health == upstream.Distrusted
	})
}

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
