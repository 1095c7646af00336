package retriever

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/upstream"
)

// facts are what is known of a fetch at one moment.
type facts struct {
	plan.Block
	upstreams  []*fleet.Upstream
	candidates []plan.Candidate // one for each of upstreams
	unrouted   *fleet.Root      // the root to ask the routers about
}

func (r *Retriever) gather(f *fetch, now time.Time) *facts {
	k := &facts{Block: plan.Block{
		CID: f.cid, Awaited: f.awaited(), Begun: f.begun(), Refusable: f.refusable(), Reading: len(f.reads) > 0,
		Since: f.since, Repeats: f.repeats, Allowance: r.allowance, Timeout: r.opts.Timeout,
	}}
	roots := f.roots()
	k.upstreams, k.candidates = r.opts.Fleet.Candidates(now, roots...)
	for i, u := range k.upstreams {
		k.candidates[i].Answer = f.answers[u]
		for _, a := range f.attempts {
			if a.isFor(u) {
				k.candidates[i].Attempt = a.Attempt
			}
		}
	}
	for _, root := range roots {
		routers, said := r.opts.Fleet.Routing(root, f.since)
		if k.RouterSaid = append(k.RouterSaid, said...); routers != plan.Routed && k.unrouted == nil {
			k.Routers, k.unrouted = routers, root
		}
	}
	return k
}

func (f *fetch) begun() bool {
	return slices.ContainsFunc(f.waiters, func(w *waiter) bool { return w.session.begun })
}

func (f *fetch) refusable() bool {
	for _, answer := range f.answers {
		if answer.TookOn() {
			return false
		}
	}
	return f.awaited() && !f.begun()
}

// advance takes the next step for f, if one is due. It is harmless to call it at
// any time.
func (r *Retriever) advance(f *fetch) {
	now := time.Now()
	r.expire(f, now)
	r.answerQueries(f)
	var step plan.Step
	for again := true; again && f.state == asking; {
		k := r.gather(f, now)
		step = plan.Next(k.Block, k.candidates, now)
		again = !r.take(f, step, k)
	}
	f.tally()
	switch wake := earlier(step.Until, f.deadline()); {
	case f.state == ended || wake.IsZero():
	case f.alarm == nil:
		f.alarm = r.after(wake.Sub(now), func() { r.advance(f) })
	default:
		f.alarm.Reset(wake.Sub(now))
	}
}

// take carries out a step. It reports false if the pool refused a part of it,
// which it has noted in f.
func (r *Retriever) take(f *fetch, step plan.Step, k *facts) (taken bool) {
	switch step.Do {
	case plan.Ask, plan.Retry, plan.Hedge:
		r.pay(f, step.Do)
		return r.ask(f, f.form(), k, step)
	case plan.Repeat:
		r.pay(f, step.Do)
		return r.repeat(f, k, step)
	case plan.QueryEach:
		return r.askEach(f, plan.Query, k, step.Who)
	case plan.SearchEach:
		return r.askEach(f, plan.Search, k, step.Who)
	case plan.Route:
		r.route(f, k.unrouted)
	case plan.Fail:
		r.fail(f, step.Err)
	case plan.Wait:
	}
	return true
}

func (r *Retriever) pay(f *fetch, do plan.Action) {
	switch r.allowance = r.allowance.After(do, time.Now()); do {
	case plan.Retry:
		f.lead().session.account.retries++
		f.lead().session.report(Retried, 0, nil)
	case plan.Hedge, plan.Repeat:
		f.lead().session.account.hedges++
		f.lead().session.report(Hedged, 0, nil)
	}
}

func (r *Retriever) askEach(f *fetch, form plan.Form, k *facts, who []int) bool {
	taken := true
	for _, i := range who {
		taken = r.ask(f, form, k, plan.Step{Who: []int{i}}) && taken
	}
	return taken
}

// repeat asks an upstream again for a block that hangs there. If all its slots
// are taken, they may all hang, so the request must make room for itself.
func (r *Retriever) repeat(f *fetch, k *facts, step plan.Step) bool {
	i := step.Who[0]
	f.repeats++
	f.noCAR = true
	if c := k.candidates[i]; c.InFlight < c.Limit {
		return r.ask(f, plan.Retrieval, k, step)
	}
	for _, a := range f.attempts {
		if a.upstream == k.upstreams[i] {
			a.cancel(nil)
		}
	}
	return true
}

func (r *Retriever) fail(f *fetch, err error) {
	if errors.Is(err, block.ErrNotFound) {
		for _, root := range f.roots() {
			r.opts.Fleet.NobodyHad(root, f.key, err, time.Now())
		}
	}
	for _, w := range f.waiters {
		w.session.answer(w.want, block.Block{}, nil, err)
	}
	r.end(f, false)
}

// expire answers the readers who have waited long enough. If they were the last,
// the requests that kept them waiting count against their upstreams.
func (r *Retriever) expire(f *fetch, now time.Time) {
	if first := f.deadline(); first.IsZero() || now.Before(first) {
		return
	}
	k, attempts := r.gather(f, now), f.attempts
	err := plan.Verdict(k.Block, k.candidates, true)
	for _, w := range slices.Clone(f.waiters) {
		if !w.deadline.IsZero() && !now.Before(w.deadline) {
			r.refuse(w, err)
		}
	}
	for _, a := range attempts {
		if f.state == ended && a.state == running && a.Form != plan.Search && now.Sub(a.Progress) > r.opts.Timeout/2 {
			a.cancel(upstream.ErrUnanswered)
		}
	}
}
