package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// A path takes the upstream a little longer than a bare CID, and more so on a
	// busy machine.
	pathMargin = 25 * time.Millisecond
	// firstPatience stands in until an answer has been timed.
	firstPatience = 250 * time.Millisecond
)

// A rootAnswer is what the upstream said of a path's root. It stands for the
// answer to the request for the path, which it ends.
type rootAnswer struct{ error }

func (e rootAnswer) Unwrap() error { return e.error }

// promptness is how soon the headers come for what an upstream holds.
type promptness struct{ mean, deviation time.Duration }

func (p *promptness) patience() time.Duration {
	if p.mean == 0 {
		return firstPatience
	}
	return p.mean + 2*p.deviation + max(pathMargin, p.mean/4)
}

func (p *promptness) took(d time.Duration) {
	d = min(d, 2*p.patience()) // it may have been a search
	if p.mean == 0 {
		p.mean = d
	}
	p.deviation += ((d - p.mean).Abs() - p.deviation) / 8
	p.mean += (d - p.mean) / 8
}

// watchRoot ends a held-only request for a path whose root the upstream lacks.
// Kubo would search for half a minute, since it honours only-if-cached for a
// bare CID alone. So that is what it is asked for, beside the request, if the
// headers are late. Where that has found no room, it is asked for first.
func (s *Slot) watchRoot(root cid.Cid) (stop func()) {
	store := s.store
	store.mu.Lock()
	first, rationed := time.Since(store.crowding.checkRefused) < rationedFor, store.budget.spacing() > 0
	store.mu.Unlock()
	if rationed && store.can.MaySearch != nil && store.can.MaySearch(true) {
		return func() {} // it has never said "not held", so a request would be spent in vain
	}
	ctx, cancel := context.WithTimeout(context.Background(), stuckAfter)
	if first {
		s.checkRoot(ctx, root)
		return cancel
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if s.awaitLateness(ctx) {
			s.checkRoot(ctx, root)
		}
	}()
	return func() { cancel(); <-done }
}

// awaitLateness reports whether the headers are late, as soon as that is known.
func (s *Slot) awaitLateness(ctx context.Context) bool {
	for {
		s.store.mu.Lock()
		heard, wait := !s.heard.IsZero(), s.store.promptness.patience()
		if !s.sent.IsZero() {
			wait -= time.Since(s.sent)
		}
		s.store.mu.Unlock()
		if heard || wait <= 0 {
			return !heard
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return false
		}
	}
}

// checkRoot ends the request if the root is not held, or if the upstream has no
// room for the question: a search would then take room that others need.
func (s *Slot) checkRoot(ctx context.Context, root cid.Cid) {
	store, asked := s.store, time.Now()
	err := store.ask(ctx, root)
	store.mu.Lock()
	defer store.mu.Unlock()
	refused, notHeld := is[*block.BusyError](err), errors.Is(err, ErrNotHeld)
	if err == nil || notHeld {
		store.promptness.took(time.Since(asked))
		if asked.After(store.overtaker) {
			store.overtaker = asked
		}
	}
	if !s.heard.IsZero() || !refused && !notHeld {
		return
	}
	if refused {
		store.crowding.checkRefused = time.Now()
		if !s.sent.IsZero() {
			s.joined = max(s.joined, len(store.open)) // its own request was one of the crowd
		}
	}
	s.cancel(rootAnswer{err})
}
