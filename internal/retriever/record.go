package retriever

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

// recordGrace is how long the other upstreams may take to offer a newer record
// once one has given a valid one.
const recordGrace = 200 * time.Millisecond

type recordAnswer struct {
	name   string
	record []byte
	err    error
}

// Records offers the IPNS records of a name to accept, which says why one is
// invalid. It returns nil if one was accepted. Tiers are asked in turn, then
// the routers.
func (r *Retriever) Records(ctx context.Context, name string, accept func([]byte) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.opts.Timeout)
	defer cancel()
	var t tally
	for rest := r.sources; len(rest) > 0; {
		answers, asked := make(chan recordAnswer, len(rest)), 0
		for rank := rest[0].rank; len(rest) > 0 && rest[0].rank == rank; rest = rest[1:] {
			if s := rest[0]; !s.Cache && !s.Local && (s.Store.State().Wait == 0 || !t.addResting(s)) {
				asked++
				r.askForRecord(ctx, s, name, answers)
			}
		}
		if collect(ctx, answers, asked, accept, &t) {
			return nil
		}
	}
	answers := make(chan recordAnswer, len(r.opts.Routers))
	for _, router := range r.opts.Routers {
		go func() {
			record, err := router.Record(ctx, name)
			answers <- recordAnswer{router.Name, record, err}
		}()
	}
	if collect(ctx, answers, len(r.opts.Routers), accept, &t) {
		return nil
	}
	return t.err("a record for " + name)
}

// askForRecord uses the search lane, since an upstream may have to look.
func (r *Retriever) askForRecord(ctx context.Context, s *source, name string, answers chan<- recordAnswer) {
	state := s.Store.State()
	if state.SearchesFull {
		answers <- recordAnswer{name: s.Name, err: upstream.ErrSearchesFull}
		return
	}
	a := &attempt{choices: []choice{{s, upstream.Purpose{Search: true, LastResort: state.Wait > 0}}}}
	_, err := r.opts.Pool.Submit(pool.Action{
		Kind: pool.New, Lane: lane(a.choices), Claim: a.claim,
		Expired: func(refusal *pool.Refusal) { answers <- recordAnswer{name: s.Name, err: refusal} },
		Run: func(release func()) {
			release()
			answer := recordAnswer{name: s.Name, err: errBroken}
			if a.slot != nil {
				answer.record, answer.err = a.slot.Record(ctx, name)
			}
			answers <- answer
		},
	})
	if err != nil {
		answers <- recordAnswer{name: s.Name, err: err}
	}
}

func collect(ctx context.Context, answers <-chan recordAnswer, n int, accept func([]byte) error, t *tally) (accepted bool) {
	var enough <-chan time.Time
	for range n {
		select {
		case answer := <-answers:
			if answer.err == nil {
				answer.err = accept(answer.record)
			}
			if answer.err != nil {
				t.add(answer.name, answer.err)
			} else if !accepted {
				accepted, enough = true, time.After(recordGrace)
			}
		case <-enough:
			return true
		case <-ctx.Done():
			t.timedOut = true
			return accepted
		}
	}
	return accepted
}
