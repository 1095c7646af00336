package retriever

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/access"
	"github.com/sluice-gateway/sluice/internal/plan"
)

// A story is what is kept of an attempt, to be told as a step when it has ended.
// One attempt may serve many sessions, but an upstream can be told of only one.
type story struct {
	asker            *Session // for whom it was made, who is charged the bytes that nobody waits for
	action           access.Action
	joined           map[*Session]time.Time // the others that waited for it, if they are traced
	tag              access.Tag
	queued, answered time.Time
	bytes            int64
}

func actionOf(form plan.Form, do plan.Action) access.Action {
	switch {
	case form == plan.Query:
		return access.Query
	case form == plan.Search:
		return access.Search
	case do == plan.Hedge, do == plan.Repeat:
		return access.Hedge
	case do == plan.Retry:
		return access.Retry
	}
	return access.Retrieve
}

func (s *Session) traced() bool { return s.request.Trace != nil && s.request.Trace.ID() != "" }

// reportStep takes its step by value, so that it costs nothing without a trace.
func (s *Session) reportStep(step access.Step) {
	if s.traced() {
		s.r.opts.Observe(Event{Kind: Stepped, Request: &s.request, Step: new(step)})
	}
}

func (st *story) awaitedBy(s *Session) {
	if s == st.asker || !s.traced() || !st.joined[s].IsZero() {
		return
	}
	if st.joined == nil {
		st.joined = map[*Session]time.Time{}
	}
	st.joined[s] = time.Now()
}

func (st *story) got(bytes int, now time.Time) {
	if st.bytes += int64(bytes); st.answered.IsZero() {
		st.answered = now
	}
}

// tagged returns the context for a's request, which names the asker to an upstream
// that the operator chose, and to no provider.
func (a *attempt) tagged(ctx context.Context) context.Context {
	request := &a.asker.request
	if a.upstream.IsProvider() {
		a.tag.ID = request.ID
		return ctx
	}
	a.tag = access.NewTag(request.ID, request.Trace)
	return access.WithTag(ctx, &a.tag)
}

// tell reports how an attempt ended to all who waited for it.
func (a *attempt) tell(err error) {
	if !a.asker.traced() && len(a.joined) == 0 {
		return
	}
	step := access.Step{
		Action: a.action, Queued: a.queued, Started: a.Started, Answered: a.answered, Ended: time.Now(),
		CID: a.cid, Upstream: a.destination(), CAR: a.bundle != nil, Blocks: a.brought, Bytes: a.bytes,
		Outcome: OutcomeOf(err), Err: err, Tag: a.tag,
	}
	if a.upstream == nil && err == nil { // its upstreams were set aside while it was queued
		step.Outcome = access.Cancelled
	}
	a.asker.reportStep(step)
	for s, since := range a.joined {
		step.Joined = since
		s.reportStep(step)
	}
	a.joined = nil
}

func (a *attempt) destination() string {
	if a.upstream != nil {
		return a.upstream.Name
	}
	names := make([]string, len(a.choices))
	for i, c := range a.choices {
		names[i] = c.Name
	}
	return strings.Join(names, ",")
}

// OutcomeOf returns how a step ended that gave err.
func OutcomeOf(err error) access.Outcome {
	switch {
	case err == nil:
		return access.Done
	case errors.Is(err, context.Canceled), errors.Is(err, errShuttingDown):
		return access.Cancelled
	case plan.IsMiss(err):
		return access.Missing
	case plan.IsBusy(err):
		return access.Busy
	}
	return access.Failed
}

// An errand is a step for a fetch that takes no attempt: to read a cache, or to
// wait for the routers.
type errand struct {
	asker   *Session
	action  access.Action
	cid     cid.Cid
	started time.Time
}

func (f *fetch) errand(action access.Action, c cid.Cid) errand {
	return errand{f.lead().session, action, c, time.Now()}
}

// tell reports how an errand ended to its asker, and to those who now wait for f.
func (e errand) tell(f *fetch, outcome access.Outcome) {
	step := access.Step{Action: e.action, CID: e.cid, Started: e.started, Ended: time.Now(), Outcome: outcome, Tag: access.Tag{ID: e.asker.request.ID}}
	e.asker.reportStep(step)
	for _, w := range f.waiters {
		if w.session != e.asker && w.waits {
			step.Joined = w.session.account.waited.since
			w.session.reportStep(step)
		}
	}
}
