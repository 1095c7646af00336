package retriever

import (
	"context"
	"time"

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
	name   string
	record []byte
	err    error
}

// A canvass collects the answers for one IPNS name.
type canvass struct {
	answers  chan recordAnswer
	pending  int
	accept   func([]byte) error
	accepted bool
	tally
}

// Records offers the IPNS records of a name to accept, which says why one is
// invalid. It returns nil if one was accepted. Tiers are asked in turn, then
// the routers.
func (r *Retriever) Records(ctx context.Context, name string, accept func([]byte) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.opts.Timeout)
	defer cancel()
	c := &canvass{answers: make(chan recordAnswer, len(r.sources)+len(r.opts.Routers)), accept: accept}
	for rest := r.sources; len(rest) > 0; {
		for rank := rest[0].rank; len(rest) > 0 && rest[0].rank == rank; rest = rest[1:] {
			if s := rest[0]; !s.Cache && !s.Local && (s.Store.State().Wait == 0 || !c.addResting(s)) {
				c.pending++
				r.askForRecord(ctx, s, name, c.answers)
			}
		}
		if c.collect(ctx, time.After(min(recordPatience, r.opts.Timeout/2))); c.accepted {
			return nil
		}
	}
	for _, router := range r.opts.Routers {
		c.pending++
		go func() {
			record, err := router.Record(ctx, name)
			c.answers <- recordAnswer{router.Name, record, err}
		}()
	}
	if c.collect(ctx, nil); c.accepted {
		return nil
	}
	return c.err("a record for " + name)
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

// collect takes answers until there are no more, or until enough fires.
func (c *canvass) collect(ctx context.Context, enough <-chan time.Time) {
	for ; c.pending > 0; c.pending-- {
		select {
		case answer := <-c.answers:
			if answer.err == nil {
				answer.err = c.accept(answer.record)
			}
			if answer.err != nil {
				c.add(answer.name, answer.err)
			} else if !c.accepted {
				c.accepted, enough = true, time.After(recordGrace)
			}
		case <-enough:
			return
		case <-ctx.Done():
			c.timedOut = true
			return
		}
	}
}
