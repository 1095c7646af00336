package cache

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/ratelog"
)

const (
	behindBytes    = 128 << 20
	behindBlocks   = 8192
	behindWriters  = 16
	behindTimeout  = 30 * time.Second
	behindMinPause = 250 * time.Millisecond
	behindMaxPause = 15 * time.Second
)

// BehindOptions configures a Behind.
type BehindOptions struct {
	// Put stores one block. It is called concurrently, and must return when
	// its context ends.
	Put func(context.Context, block.Block) error
	// Log receives failures, at a bounded rate. Nil means slog.Default.
	Log *slog.Logger
}

// Behind writes blocks to a remote cache after the response has moved on. A
// block gets one attempt: what is lost costs a later hit, and nothing else.
type Behind struct {
	put      func(context.Context, block.Block) error
	failures *ratelog.Logger
	queue    chan block.Block
	closing  chan struct{}
	abandon  context.CancelFunc
	writers  sync.WaitGroup
	dropped  atomic.Uint64

	mu      sync.Mutex
	pending map[string]bool // queued or being written
	bytes   int64
	closed  bool
}

// NewBehind starts the writers. Close stops them.
func NewBehind(opts BehindOptions) *Behind {
	ctx, cancel := context.WithCancel(context.Background())
	q := &Behind{
		put:      opts.Put,
		failures: ratelog.New(opts.Log, time.Minute, 1),
		queue:    make(chan block.Block, behindBlocks),
		closing:  make(chan struct{}),
		abandon:  cancel,
		pending:  map[string]bool{},
	}
	for range behindWriters {
		q.writers.Go(func() { q.work(ctx) })
	}
	return q
}

// Put queues a block, or drops it if the queue is full. It never waits.
func (q *Behind) Put(b block.Block) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.pending[b.Key()]:
	case q.closed || len(q.pending) == behindBlocks || q.bytes+footprint(b) > behindBytes:
		q.dropped.Add(1)
	default:
		q.pending[b.Key()] = true
		q.bytes += footprint(b)
		q.queue <- b
	}
}

// Dropped counts the blocks that found the queue full or whose write failed.
func (q *Behind) Dropped() uint64 { return q.dropped.Load() }

// Close writes what is queued until ctx ends, and drops the rest.
func (q *Behind) Close(ctx context.Context) {
	q.mu.Lock()
	if !q.closed {
		q.closed = true
		close(q.queue)
		close(q.closing)
	}
	q.mu.Unlock()
	defer context.AfterFunc(ctx, q.abandon)()
	q.writers.Wait()
	q.abandon()
}

func (q *Behind) work(ctx context.Context) {
	pause := behindMinPause
	for b := range q.queue {
		if q.write(ctx, b) {
			pause = behindMinPause
			continue
		}
		select {
		case <-time.After(pause):
		case <-q.closing:
			// A shutdown does not wait out an outage.
			if pause > behindMinPause {
				q.abandon()
			}
		}
		pause = min(2*pause, behindMaxPause)
	}
}

func (q *Behind) write(ctx context.Context, b block.Block) bool {
	defer q.release(b)
	if ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, behindTimeout)
		defer cancel()
		err := q.put(attempt, b)
		if err == nil {
			return true
		}
		q.failures.Warn("cannot write to the shared cache", "error", err)
	}
	q.dropped.Add(1)
	return false
}

func (q *Behind) release(b block.Block) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.pending, b.Key())
	q.bytes -= footprint(b)
}
