package retriever

import (
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/plan"
)

// doorPoll is how often a response that waits at the door tries it.
const doorPoll = 10 * time.Millisecond

// enter returns why the session may not turn to the upstreams for a block. The
// first time that it may, it has passed the door and counts as an open response.
func (s *Session) enter(key string) error {
	r, now := s.r, time.Now()
	if s.request.CachedOnly {
		return dag.ErrNotCached
	}
	if err := r.opts.Fleet.RecentMiss(s.root, key, now); err != nil || !s.entered.IsZero() {
		return err
	}
	if err := r.closed(); err != nil {
		return err
	}
	s.entered = now
	r.responses++
	return nil
}

func (s *Session) exit() {
	if !s.entered.IsZero() {
		s.r.responses--
	}
}

// closed returns why no further response may pass the door now, or nil.
func (r *Retriever) closed() error {
	if r.opts.MaxResponses > 0 && r.responses >= r.opts.MaxResponses {
		return plan.Refusal("responses", "too many responses are open")
	}
	if r.opts.Closed != nil {
		return r.opts.Closed()
	}
	return nil
}

// awaitDoor has a response that began from the caches wait for the door to open,
// since it is too late to refuse it. It lets go of the lock meanwhile.
func (s *Session) awaitDoor(want *dag.Want) {
	r := s.r
	if !s.begun || !s.entered.IsZero() || want.Ahead || r.opts.Caches.OnDisk(block.Key(want.CID)) {
		return
	}
	for end := time.Now().Add(r.opts.Timeout); r.closed() != nil && s.ctx.Err() == nil && time.Now().Before(end); {
		r.unlock()
		time.Sleep(doorPoll)
		r.mu.Lock()
	}
}
