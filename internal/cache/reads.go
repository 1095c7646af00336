package cache

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// patience is how long a reader waits for a tier before it is passed over.
	// Read-ahead waits longer, as long as other reads end.
	patience      = 500 * time.Millisecond
	aheadPatience = 8 * patience
	// maxReads bounds the threads or requests that a hung tier can hold.
	maxReads = 256
)

// reads bounds the reads of one tier, and notices when it is slow. Read-ahead
// has turns of its own, so that it does not hold up a reader.
type reads struct {
	ahead, awaited chan struct{} // a value for each read under way

	mu    sync.Mutex
	open  int
	moved time.Time // when a read last ended, or began with no other open
}

func newReads(ahead int) *reads {
	return &reads{ahead: make(chan struct{}, ahead), awaited: make(chan struct{}, maxReads)}
}

// do returns the result of read, unless ctx ends first. It calls passOver at most
// once: when this read is late, or when no read at all ends.
func (r *reads) do(ctx context.Context, ahead bool, passOver func(), read func() (block.Block, bool)) (block.Block, bool) {
	turns, allowed := r.awaited, patience
	if ahead {
		turns, allowed = r.ahead, aheadPatience
	}
	var b block.Block
	var late <-chan time.Time
	found, hung := make(chan bool, 1), time.After(r.untilHung())
	for turn := turns; ; {
		select {
		case turn <- struct{}{}:
			if turn = nil; hung != nil {
				late = time.After(allowed)
			}
			r.count(1)
			go func() {
				var ok bool
				b, ok = read()
				r.count(-1)
				<-turns
				found <- ok
			}()
			continue
		case ok := <-found:
			return b, ok
		case <-ctx.Done():
			return block.Block{}, false
		case <-hung:
			if left := r.untilHung(); left > 0 {
				hung = time.After(left)
				continue
			}
		case <-late:
		}
		hung, late = nil, nil
		passOver()
	}
}

func (r *reads) count(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == 0 || change < 0 {
		r.moved = time.Now()
	}
	r.open += change
}

func (r *reads) untilHung() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == 0 {
		return patience
	}
	return patience - time.Since(r.moved)
}
