package cache

import (
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

const (
	backlogBytes = 128 << 20
	hungAfter    = 2 * time.Second
)

// A backlog holds blocks on their way to disk, where they can already be found.
type backlog struct {
	batch int64         // about how many bytes are taken at a time
	ready chan struct{} // has a value when there may be blocks to take

	mu      sync.Mutex
	waiting map[blockID]waiting
	order   []blockID // not taken yet
	bytes   int64
	closed  bool
	moved   time.Time // when a block last left
}

type waiting struct {
	block block.Block
	used  bool // asked for again while it waited
}

func newBacklog(batch int64) *backlog {
	return &backlog{batch: batch, ready: make(chan struct{}, 1), waiting: map[blockID]waiting{}}
}

// add queues a block, unless it is queued already or there is no room.
func (q *backlog) add(id blockID, b block.Block) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, queued := q.waiting[id]; queued || q.closed || q.bytes+footprint(b) > backlogBytes {
		return
	}
	q.waiting[id] = waiting{block: b}
	q.order = append(q.order, id)
	q.bytes += footprint(b)
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *backlog) find(id blockID) (block.Block, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w, ok := q.waiting[id]
	return w.block, ok
}

// use is find that notes that the block was asked for again.
func (q *backlog) use(id blockID) (block.Block, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w, ok := q.waiting[id]
	if ok {
		q.waiting[id] = waiting{block: w.block, used: true}
	}
	return w.block, ok
}

// queued counts the blocks that have not been taken.
func (q *backlog) queued() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.order)
}

// take returns the oldest blocks, about a batch of them, so that room comes
// back steadily. They stay until they are released.
func (q *backlog) take() []blockID {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for size := int64(0); n < len(q.order) && size <= q.batch; n++ {
		size += footprint(q.waiting[q.order[n]].block)
	}
	taken := q.order[:n:n]
	q.order = q.order[n:]
	return taken
}

// release lets go of a block, and reports whether it was used while it waited.
func (q *backlog) release(id blockID) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.waiting[id]
	delete(q.waiting, id)
	q.bytes -= footprint(w.block)
	q.moved = time.Now()
	return w.used
}

// lagging reports whether the backlog is half full, and still being worked on.
func (q *backlog) lagging() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes > backlogBytes/2 && time.Since(q.moved) < hungAfter
}

func (q *backlog) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}
