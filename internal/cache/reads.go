package cache

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"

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

// A Read asks a tier for one block. Its functions are called from other
// goroutines, at most once each, and with no lock held.
type Read struct {
	CID cid.Cid
	// Ahead says that no reader waits for it yet.
	Ahead bool
	// PassOver is called when this read is late, or when no read at all ends.
	PassOver func()
	Done     func(b block.Block, found bool)

	over   atomic.Bool
	passed bool      // guarded by the lock of its reads, as is the next
	late   time.Time // set when its turn comes
}

// Cancel withdraws the read. Done may still be called, if it was about to be.
func (r *Read) Cancel() { r.over.Store(true) }

func (r *Read) finish(b block.Block, found bool) {
	if !r.over.Swap(true) {
		r.Done(b, found)
	}
}

// reads carries out the reads of one tier in order, and notices when it is slow.
// A read that waits has no goroutine and no timer of its own, which for a large
// file would cost a tenth of the CPU.
type reads struct {
	get func(cid.Cid) (block.Block, bool)
	// grace, if set, is how long a read that was passed over may still answer.
	grace time.Duration

	mu sync.Mutex
	// Read-ahead has turns of its own, so that it does not hold up a reader.
	ahead, awaited queue
	moved          time.Time // when a read last ended, or began with no other open
	watch          *time.Timer
	watching       bool
}

type queue struct {
	turns    int
	patience time.Duration
	waiting  []*Read
	running  []*Read
}

func newReads(get func(cid.Cid) (block.Block, bool), aheadTurns int, grace time.Duration) *reads {
	return &reads{
		get: get, grace: grace,
		ahead: queue{turns: aheadTurns, patience: aheadPatience}, awaited: queue{turns: maxReads, patience: patience},
	}
}

func (rs *reads) start(r *Read) {
	q, now := &rs.awaited, time.Now()
	if r.Ahead {
		q = &rs.ahead
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.idle() {
		rs.moved = now
	}
	if q.waiting = append(q.waiting, r); len(q.running) < q.turns {
		go rs.work(q, q.next(now))
	}
	if left := rs.moved.Add(patience).Sub(now); !rs.watching || left <= 0 {
		rs.watchIn(left)
	}
}

func (rs *reads) idle() bool { return len(rs.ahead.running)+len(rs.awaited.running) == 0 }

// next gives a turn to the first read that is still wanted, if there is one.
func (q *queue) next(now time.Time) *Read {
	for len(q.waiting) > 0 {
		r := q.waiting[0]
		if q.waiting[0], q.waiting = nil, q.waiting[1:]; !r.over.Load() {
			r.late, q.running = now.Add(q.patience), append(q.running, r)
			return r
		}
	}
	return nil
}

// work carries out r, and then whatever waits in its queue.
func (rs *reads) work(q *queue, r *Read) {
	for r != nil {
		b, found := rs.get(r.CID)
		rs.mu.Lock()
		i := slices.Index(q.running, r)
		rs.moved, q.running = time.Now(), slices.Delete(q.running, i, i+1)
		next := q.next(rs.moved)
		rs.mu.Unlock()
		r.finish(b, found)
		r = next
	}
}

func (rs *reads) watchIn(d time.Duration) {
	if rs.watching = true; rs.watch == nil {
		rs.watch = time.AfterFunc(d, rs.passOverSlow)
	} else {
		rs.watch.Reset(d)
	}
}

func (rs *reads) passOverSlow() {
	for _, r := range rs.findSlow(time.Now()) {
		if rs.grace > 0 {
			time.AfterFunc(rs.grace, func() { r.finish(block.Block{}, false) })
		}
		r.PassOver()
	}
}

// findSlow returns the reads that are to be passed over, and sets when to look
// again. That is within patience, so no read that starts meanwhile is late sooner.
func (rs *reads) findSlow(now time.Time) (slow []*Read) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.watching = false; rs.idle() {
		return nil
	}
	again := rs.moved.Add(patience)
	hung := !again.After(now)
	for _, q := range []*queue{&rs.ahead, &rs.awaited} {
		q.waiting = slices.DeleteFunc(q.waiting, func(r *Read) bool { return r.over.Load() })
		for _, r := range slices.Concat(q.running, q.waiting) {
			switch begun := !r.late.IsZero(); {
			case r.passed || r.over.Load():
			case hung || begun && !r.late.After(now):
				r.passed, slow = true, append(slow, r)
			case begun && r.late.Before(again):
				again = r.late
			}
		}
	}
	if !hung { // else all have been passed over, and the next to start sets the watch
		rs.watchIn(again.Sub(now))
	}
	return slow
}
