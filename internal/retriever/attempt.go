package retriever

import (
	"context"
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
