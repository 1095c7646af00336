package retriever

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

// The states of an attempt, in order.
type attemptState int

const (
	queued attemptState = iota
	running
	settled
)

// An attempt is one action in the pool, and one request to one upstream.
type attempt struct {
	plan.Attempt
	state   attemptState
	cid     cid.Cid
	root    *fleet.Root       // that its answer says something of
	lead    *fetch            // that it was made for; nil in a survey or a probe
	fetches map[string]*fetch // that wait for it, by block key
	ticket  *pool.Ticket
	claim
	story

	// These are set once it runs.
	upstream *fleet.Upstream
	cancel   context.CancelCauseFunc
	release  func()  // gives up its executor
	bundle   *bundle // if it asks for a CAR
	watch    *time.Timer
	late     bool // another attempt has been made for want of its answer
	timed    bool // the wait for its answer to begin is being timed
	brought  int  // blocks
}

// A claim takes a slot at whichever of its choices first has one.
type claim struct {
	choices []choice
	// take sets these under the pool's lock, and only the action's Run reads them.
	taken choice
	slot  *upstream.Slot
}

// A choice is an upstream that a request may go to, and how.
type choice struct {
	*fleet.Upstream
	purpose upstream.Purpose
	// reserve, unless zero, is until when the other choices are waited for.
	reserve time.Time
}

func (c choice) open() bool { return c.reserve.IsZero() || !time.Now().Before(c.reserve) }

// take is a pool.Action's Claim. If every choice has been set aside while the
// action was queued, it lets it run without a slot, to be planned anew.
func (c *claim) take() bool {
	for _, choice := range c.choices {
		if !choice.open() {
			continue
		}
		if c.slot = choice.Store.TryAcquire(choice.purpose); c.slot != nil {
			c.taken = choice
			return true
		}
	}
	return !slices.ContainsFunc(c.choices, func(choice choice) bool {
		state := choice.Store.State()
		return choice.open() && (state.Wait == 0 || choice.purpose.LastResort && plan.LastResort(state))
	})
}

// lane names what a claim waits for, so that those that could take the same
// slots queue together.
func (c *claim) lane() string {
	names := make([]string, len(c.choices))
	for i, choice := range c.choices {
		names[i] = choice.Name
		if choice.purpose.Search {
			names[i] += "\x00search"
		}
		if choice.purpose.LastResort {
			names[i] += "\x00last"
		}
		if !choice.reserve.IsZero() {
			names[i] += "\x00reserve"
		}
	}
	slices.Sort(names)
	return strings.Join(names, "\n")
}

// isFor reports whether a has gone to u, or may yet.
func (a *attempt) isFor(u *fleet.Upstream) bool {
	return a.upstream == u || a.state == queued && slices.ContainsFunc(a.choices, func(c choice) bool { return c.Upstream == u })
}

// ask submits an attempt for f that goes to one of a step's candidates. It
// reports false if that was refused, which it notes in f.
func (r *Retriever) ask(f *fetch, form plan.Form, k *facts, step plan.Step) bool {
	lead := f.lead()
	a := &attempt{Attempt: plan.Attempt{Form: form}, cid: f.cid, root: lead.session.root, lead: f, fetches: map[string]*fetch{}}
	a.asker, a.action = lead.session, actionOf(form, step.Do)
	var err error
	for _, i := range step.Who {
		c := &k.candidates[i]
		full := form == plan.Search && c.SearchesFull && !r.displaceSearch(k.upstreams[i], lead.session)
		purpose := upstream.Purpose{
			HeldOnly: form != plan.Search && c.Holding != plan.Finds,
			// Without room in the search lane, admitted work takes an ordinary slot.
			Search:     form == plan.Search && !full,
			LastResort: plan.LastResort(c.State),
			Refusable:  k.Refusable,
		}
		if full && k.Refusable {
			err = upstream.ErrSearchesFull
		} else if form != plan.Query {
			purpose.Size = blockSize(lead.want)
		}
		a.choices = append(a.choices, choice{Upstream: k.upstreams[i], purpose: purpose})
	}
	for _, reserve := range step.Reserves {
		if a.choices[slices.Index(step.Who, reserve.Who)].reserve = reserve.Until; reserve.Probe {
			r.probe(f, k.upstreams[reserve.Who])
		}
	}
	if err == nil {
		err = r.queue(a, k, step.Who)
	}
	if err != nil {
		a.refused(err)
		return false
	}
	for _, other := range f.attempts {
		if other.state == running {
			other.late = true
			r.afterward = append(r.afterward, other.release) // or, with few executors, a would wait for what it is to replace
		}
	}
	f.attach(a)
	return true
}

// refused notes an error of this gateway's as the answer of each of a's choices.
// The queue that refused it was not one for those in reserve.
func (a *attempt) refused(err error) {
	for _, c := range a.choices {
		if c.open() {
			a.lead.note(c.Upstream, err)
		}
	}
}

func (r *Retriever) submit(a *attempt, action pool.Action) (err error) {
	action.Lane, action.Claim, a.queued = a.lane(), a.take, time.Now()
	action.Run = func(release func()) { r.run(a, release) }
	action.Expired = func(refusal *pool.Refusal) {
		r.mu.Lock()
		defer r.unlock()
		a.state = settled
		a.tell(refusal)
		a.refused(refusal)
		a.lead.detach(a)
		r.advance(a.lead)
	}
	a.ticket, err = r.opts.Pool.Submit(action)
	return err
}
