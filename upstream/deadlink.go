package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ipfs/go-cid"
)

const (
	// A path takes the upstream a little longer than a bare CID, and more so on a
	// busy machine.
	pathMargin = 25 * time.Millisecond
	// firstPatience stands in until an answer has been timed.
	firstPatience = 250 * time.Millisecond
)

var errRootNotHeld = fmt.Errorf("%w (its root)", ErrNotHeld)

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
// bare CID alone. So if the headers are late, that is what it is asked for.
func (s *Slot) watchRoot(root cid.Cid) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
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

func (s *Slot) checkRoot(ctx context.Context, root cid.Cid) {
	store, asked := s.store, time.Now()
	err := store.ask(ctx, root)
	notHeld := errors.Is(err, ErrNotHeld)
	if err != nil && !notHeld {
		return
	}
	store.mu.Lock()
	defer store.mu.Unlock()
	store.promptness.took(time.Since(asked))
	if asked.After(store.overtaker) {
		store.overtaker = asked
	}
	if notHeld && s.heard.IsZero() {
		s.cancel(errRootNotHeld)
	}
}
