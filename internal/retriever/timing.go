package retriever

import (
	"time"

	"github.com/sluice-gateway/sluice/internal/access"
	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

// probeTimeout is how long a request runs only to show an upstream's speed.
const probeTimeout = 3 * time.Second

// startClock begins to time the wait for a's answer. A search says nothing of speed.
func (r *Retriever) startClock(a *attempt) {
	if a.timed = a.Form != plan.Search; a.timed {
		r.opts.Fleet.Sent(a.upstream, a.Started)
	}
}

// stopClock ends that wait, unless it has ended.
func (r *Retriever) stopClock(a *attempt, outcome plan.Outcome, now time.Time) {
	if a.timed {
		a.timed = false
		r.opts.Fleet.Heard(a.upstream, outcome, a.Started, now)
	}
}

// probe asks an upstream that is kept in reserve for a block that another is
// bringing, so that no client has to wait to find out whether it is still slow.
func (r *Retriever) probe(f *fetch, u *fleet.Upstream) {
	r.opts.Fleet.Probed(u, time.Now())
	a := &attempt{Attempt: plan.Attempt{Form: plan.Retrieval}, cid: f.cid, root: f.lead().session.root}
	a.asker, a.action = f.lead().session, access.Probe
	a.choices = []choice{{Upstream: u, purpose: upstream.Purpose{HeldOnly: true, Size: blockSize(f.lead().want)}}}
	_ = r.submit(a, pool.Action{Kind: pool.FollowUp}) // which is never refused
	time.AfterFunc(probeTimeout, func() { a.ticket.Cancel() })
}
