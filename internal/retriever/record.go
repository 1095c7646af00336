package retriever

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

const (
	// recordGrace is how long the other upstreams may take to offer a newer
	// record once one has given a valid one.
	recordGrace = 200 * time.Millisecond
	// recordPatience is the head start of one tier on the next.
	recordPatience = 2 * time.Second
)

type recordAnswer struct {
	plan.Said
	record []byte
}

// A recordSearch collects the answers for one IPNS name.
type recordSearch struct {
	answers  chan recordAnswer
	pending  int
	accept   func([]byte) error
	accepted bool
	said     []plan.Said
}

// Records offers the IPNS records of a name to accept, which says why one is
// invalid. It returns nil if one was accepted. Tiers are asked in turn, then
// the routers.
func (r *Retriever) Records(ctx context.Context, name string, accept func([]byte) error) error {
	timeout := r.timeout()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	set := r.opts.Fleet.Set()
	s := &recordSearch{answers: make(chan recordAnswer, len(set.Upstreams)+len(set.Routers)), accept: accept}
	for i, u := range set.Upstreams {
		if u.HasRecords {
			s.pending++
			r.askForRecord(ctx, u, name, func(record []byte, err error) { s.answer(u.Name, record, err) })
		}
		if i+1 < len(set.Upstreams) && set.Upstreams[i+1].Tier == u.Tier {
			continue
		}
		if s.collect(ctx, time.After(min(recordPatience, timeout/2))); s.accepted {
			return nil
		}
	}
	for _, router := range set.Routers {
		s.pending++
		go func() {
			record, err := router.Record(ctx, name)
			s.answer(router.Name, record, err)
		}()
	}
	if s.collect(ctx, nil); s.accepted {
		return nil
	}
	return plan.Explain("a record for "+name, s.said, ctx.Err() != nil)
}

// askForRecord uses the search lane, since an upstream may have to look.
func (r *Retriever) askForRecord(ctx context.Context, u *fleet.Upstream, name string, answer func([]byte, error)) {
	state := u.Store.State()
	if state.SearchesFull {
		answer(nil, upstream.ErrSearchesFull)
		return
	}
	c := &claim{choices: []choice{{Upstream: u, purpose: upstream.Purpose{Search: true, LastResort: plan.LastResort(state)}}}}
	_, err := r.opts.Pool.Submit(pool.Action{
		Kind: pool.New, Lane: c.lane(), Claim: c.take,
		Expired: func(refusal *pool.Refusal) { answer(nil, refusal) },
		Run: func(release func()) {
			if release(); c.slot != nil {
				answer(c.slot.Record(ctx, name))
			} else {
				answer(nil, cmp.Or(plan.WhyResting(u.Store.State()), errSetAside))
			}
		},
	})
	if err != nil {
		answer(nil, err)
	}
}

var errSetAside = errors.New("set aside")

func (s *recordSearch) answer(from string, record []byte, err error) {
	s.answers <- recordAnswer{plan.Said{Name: from, Err: err}, record}
}

// collect takes answers until there are no more, or until enough fires.
func (s *recordSearch) collect(ctx context.Context, enough <-chan time.Time) {
	for ; s.pending > 0; s.pending-- {
		select {
		case answer := <-s.answers:
			if answer.Err == nil {
				answer.Err = s.accept(answer.record)
			}
			if answer.Err != nil {
				s.said = append(s.said, answer.Said)
			} else if !s.accepted {
				s.accepted, enough = true, time.After(recordGrace)
			}
		case <-enough:
			return
		case <-ctx.Done():
			return
		}
	}
}
