package retriever

import (
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/admission"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/pool"
)

// queue puts an attempt in the pool, unless that or the gate refuses it.
// Who are the candidates that it may go to.
func (r *Retriever) queue(a *attempt, k *facts, who []int) error {
	s := a.lead.lead().session
	action := pool.Action{Kind: kindOf(a.lead, k), Client: s.request.Client, Share: &s.share}
	if action.Kind == pool.ReadAhead {
		action.Cost = max(s.cost, 1) * r.room.division.Parts(s.response())
	}
	if action.Kind != pool.New {
		return r.submit(a, action)
	}
	var chosen []plan.Candidate
	for i, at := range who {
		if c := &k.candidates[at]; a.choices[i].open() {
			chosen, action.Patience = append(chosen, *c), max(action.Patience, patienceWith(c, k.Timeout))
		}
	}
	if a.Form == plan.Retrieval && s.granted == 0 {
		var wait time.Duration
		load := func() admission.Load { return r.room.load(chosen) }
		if s.granted, wait = r.room.gate.Guess(s.request.Client, load, time.Now()); wait > 0 {
			return &pool.Refusal{Reason: pool.Overloaded, RetryAfter: wait}
		}
	}
	return r.submit(a, action)
}

// patienceWith returns how long a queue for c may stand without being an overload.
// A limit needs a round trip or two to follow demand, and far more from a cold start.
func patienceWith(c *plan.Candidate, longest time.Duration) time.Duration {
	if climbing(c) {
		return longest
	}
	return 2 * c.Latency
}

// climbing reports whether c is short of slots only because its limit has yet to grow.
func climbing(c *plan.Candidate) bool { return c.Starting && c.InFlight >= c.Limit-1 }

// kindOf returns how f's next attempt is queued.
func kindOf(f *fetch, k *facts) pool.Kind {
	switch {
	case k.Refusable:
		return pool.New
	case f.inBackground():
		return pool.Background
	case f.urgent() || len(f.answers) > 0 || k.Awaited && len(f.attempts) > 0:
		return pool.FollowUp
	}
	return pool.ReadAhead
}

// urgent reports whether f is a step on some response's path. The blocks of a body
// wait their turn even where a reader waits for them, or many downloads would take
// every slot before any new request.
func (f *fetch) urgent() bool {
	return slices.ContainsFunc(f.waiters, func(w *waiter) bool { return !w.session.walks })
}
