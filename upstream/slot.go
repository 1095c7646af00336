package upstream

import (
	"context"
	"errors"
	"net/http/httptrace"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/limiter"
)

const (
	// A request is taken for a search when it has no headers after
	// searchAfter, though a later one has been answered. After stuckAfter it
	// leaves the limiter whatever it is. Both grow with the upstream's latency.
	searchAfter = 250 * time.Millisecond
	stuckAfter  = 3 * time.Second

	minTimedBody = 32 << 10 // a smaller one arrives with its headers
)

// A Slot is the right to make one request. Exactly one of Get, GetMany, Stat,
// Stream and Record must be called, and frees it.
type Slot struct {
	// OnDetach, if set before the request, is called if the request takes so
	// long that it is moved to the search lane.
	OnDetach func()

	store    *LimitedStore
	purpose  Purpose
	start    time.Time
	bytes    int64
	reserved int64 // bytes, of a cap on them
	joined   int   // how many others were open at its start

	// These are guarded by the store's mutex.
	permit   *limiter.Permit // nil in the search lane
	trial    bool
	detached bool
	deep     bool // it may be a search even if it is held-only
	cancel   context.CancelCauseFunc
	silence  *time.Timer
	overdue  *time.Timer
	sent     time.Time // when it had a connection
	heard    time.Time // when its headers, or its latest block, arrived
}

// Get gets one block.
func (s *Slot) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	ctx = s.begin(conns.Expect(ctx, s.purpose.Size))
	b, err := s.store.store.Get(ctx, c)
	if err == nil {
		s.arrived(b, len(b.Data()) >= minTimedBody)
		s.spend(len(b.Data()))
	}
	return b, s.end(ctx, result{err: err, cid: c, verified: err == nil})
}

// Stat asks whether the upstream holds a block.
func (s *Slot) Stat(ctx context.Context, c cid.Cid) error {
	ctx = s.begin(conns.Expect(ctx, 1))
	return s.end(ctx, result{err: s.store.store.Stat(ctx, c), cid: c})
}

// Span returns how many bytes to ask for in one CAR, or 0 if the upstream is
// not to be asked for one. If it is positive, Stream should follow.
func (s *Slot) Span() int64 {
	if can := s.store.can; can.OffersCARs == nil || !can.OffersCARs() {
		return 0
	}
	return s.store.span()
}

// span returns how many bytes a request for several blocks should bring.
func (s *LimitedStore) span() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.health.state != Up {
		return 0 // a CAR that fails is followed by a request for its root, which would double its load
	}
	if s.budget.spacing() > 0 || time.Since(s.paused) < rationedFor {
		return min(scarceSpan, s.budget.largestSpan())
	}
	return max(min(s.pace.span(s.limiter.State().PathBytes), s.budget.largestSpan()), 1)
}

// Stream asks for a CAR, and yields each of its blocks once it is verified,
// until yield reports false. A CAR may lack blocks and still give no error.
// ErrUnsupported means that Get may do better.
func (s *Slot) Stream(ctx context.Context, want CAR, yield func(block.Block) bool) error {
	s.deep = want.reachesOn()
	ctx = s.begin(conns.Expect(ctx, want.Size))
	if s.store.can.Stream == nil {
		return s.end(ctx, result{err: ErrUnsupported, unsent: true})
	}
	if s.purpose.HeldOnly && len(want.Path) > 0 {
		defer s.watchRoot(want.Root)()
	}
	blocks, err := s.relay(want.Size, yield, func(yield func(block.Block) bool) error { return s.store.can.Stream(ctx, want, yield) })
	// To break off is how a gateway says that it lacks a block of a CAR. If more
	// than that is wrong, the request for the block alone will show it.
	excused := errors.Is(err, errBrokenCAR)
	return s.end(ctx, result{err: err, cid: want.Root, verified: blocks > 0 && err == nil, excused: excused})
}

// relay accounts for the blocks of a request that should bring size bytes, on their
// way to yield.
func (s *Slot) relay(size int64, yield func(block.Block) bool, request func(yield func(block.Block) bool) error) (blocks int, err error) {
	s.expect(size)
	s.reserve(size)
	err = request(func(b block.Block) bool {
		blocks++
		s.arrived(b, true)
		more := s.spend(len(b.Data()))
		if s.bytes > size {
			s.expect(s.bytes)
		}
		return yield(b) && more
	})
	return blocks, err
}

// Record gets the bytes of an IPNS record, which the caller must validate.
func (s *Slot) Record(ctx context.Context, name string) ([]byte, error) {
	ctx = s.begin(ctx)
	if s.store.can.Record == nil {
		return nil, s.end(ctx, result{err: block.ErrNotFound, unsent: true})
	}
	record, err := s.store.can.Record(ctx, name)
	s.spend(len(record))
	// Kubo answers 500 for a name that it cannot resolve.
	return record, s.end(ctx, result{err: err, excused: isStatus(err)})
}

func (s *Slot) begin(ctx context.Context) context.Context {
	store := s.store
	store.mu.Lock()
	defer store.mu.Unlock()
	if s.purpose.HeldOnly {
		ctx = withHeldOnly(ctx)
	}
	ctx, s.cancel = context.WithCancelCause(ctx)
	s.silence = time.AfterFunc(store.opts.Timeout, func() { s.cancel(ErrUnanswered) })
	if s.permit != nil && store.opts.Fixed <= 0 {
		s.overdue = time.AfterFunc(max(searchAfter, 4*store.pace.latency), s.checkOverdue)
	}
	ctx = context.WithValue(ctx, slotKey{}, s)
	gotConn := func(info httptrace.GotConnInfo) {
		if delay := s.connected(info); delay > 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
			}
		}
		s.sending()
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: gotConn, GotFirstResponseByte: s.answered})
}

type slotKey struct{}

// announce tells the slot that a request runs in, if any, how long its body is.
func announce(ctx context.Context, size int64) {
	if s, ok := ctx.Value(slotKey{}).(*Slot); ok {
		s.expect(size)
	}
}

func (s *Slot) expect(size int64) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.permit != nil {
		s.permit.Expect(size)
	}
}

// connected returns how long the limiter wants the request held back.
func (s *Slot) connected(info httptrace.GotConnInfo) time.Duration {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.store.pace.connected(conns.Distance(info.Conn), info.Reused); s.permit == nil {
		return 0
	}
	return s.permit.Connected(time.Now(), s.store.pace.distance, info.Reused)
}

func (s *Slot) sending() {
	now := time.Now()
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if !s.sent.IsZero() {
		s.store.budget.addRequests(now, 1) // a redirect or another format: later requests pay for it
	}
	s.sent = now
	if s.permit != nil {
		s.permit.Begin(now)
	}
}

func (s *Slot) answered() {
	now, store := time.Now(), s.store
	store.mu.Lock()
	defer store.mu.Unlock()
	s.heard = now
	if s.permit != nil {
		s.permit.Answered(now)
	}
	store.pace.headersAfter(now.Sub(s.sent))
	if s.purpose.HeldOnly {
		store.promptness.took(now.Sub(s.sent))
	}
	if s.sent.After(store.overtaker) {
		store.overtaker = s.sent
	}
}

func (s *Slot) arrived(b block.Block, timed bool) {
	now := time.Now()
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.silence.Reset(s.store.opts.Timeout)
	s.store.pace.delivered = true
	if timed && !s.heard.IsZero() {
		s.store.pace.arrived(len(b.Data()), s.heard, now)
		s.heard = now
	}
}

// checkOverdue keeps a request that hangs, or that the upstream is searching
// for unasked, from holding a slot that other content needs.
func (s *Slot) checkOverdue() {
	if s.detach(time.Now()) {
		s.store.signal()
		if s.OnDetach != nil {
			s.OnDetach()
		}
	}
}

func (s *Slot) detach(now time.Time) bool {
	store := s.store
	store.mu.Lock()
	defer store.mu.Unlock()
	if _, open := store.open[s]; !open {
		return false
	}
	maySearch := store.can.MaySearch != nil && store.can.MaySearch(s.purpose.HeldOnly && !s.deep)
	searching := maySearch && s.overtaken()
	stuck := now.Sub(s.start) > max(stuckAfter, 8*store.pace.latency)
	switch {
	case (searching || stuck) && store.roomToSearch() && store.detached < store.ceiling/2:
		s.permit.Release(now, s.givenUp())
		s.permit, s.detached = nil, true
		store.searches++
		store.detached++
		return true
	case searching && s.purpose.Refusable && !store.roomToSearch():
		s.cancel(ErrSearchesFull)
	default:
		s.overdue.Reset(searchAfter)
	}
	return false
}

// overtaken reports whether it has no answer, though a later request has.
func (s *Slot) overtaken() bool {
	return s.heard.IsZero() && !s.sent.IsZero() && s.store.overtaker.After(s.sent)
}

// givenUp returns what it means for the limiter that nobody waits for the
// request any longer. One that was overtaken hangs or searches, and is in no queue.
func (s *Slot) givenUp() limiter.Outcome {
	if s.overtaken() {
		return limiter.Ignored
	}
	return limiter.Abandoned
}
