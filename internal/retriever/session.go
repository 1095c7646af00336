package retriever

import (
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/metrics"
)

// A Request is what a session is opened for.
type Request struct {
	Root cid.Cid
	ID   string
	// CachedOnly refuses to use an upstream until the session is committed.
	CachedOnly bool
}

// A Session is the dag.Source of one response.
type Session struct {
	r       *Retriever
	request Request

	// The rest is guarded by the Retriever's mutex.
	trail    *trail
	admitted bool // it is past the point where it can be refused
	wants    map[*dag.Want]*fetch
	bundles  map[*attempt]struct{}
	fromDisk int // bytes
	backlog

	began    time.Time // when it first needed an upstream
	recorded bool      // its query event has been recorded
	servedBy string    // the upstream of its first block
}

// Open starts a session, which must be closed.
func (r *Retriever) Open(request Request) *Session { return &Session{r: r, request: request} }

// Cached implements dag.Source.
func (s *Session) Cached(c cid.Cid) (block.Block, bool) { return s.r.Cached(block.Key(c)) }

// Cached returns the block with the given key if it is in memory.
func (r *Retriever) Cached(key string) (block.Block, bool) {
	b, ok := r.opts.Memory.Get(key)
	if ok && r.opts.Disk != nil {
		r.opts.Disk.Touch(key)
	}
	return b, ok
}

// Commit says that the response has begun, and may no longer be refused.
func (s *Session) Commit() {
	s.r.mu.Lock()
	defer s.r.unlock()
	s.admitted = true
}

// ServedBy returns the upstream that gave the session's first block, if any.
func (s *Session) ServedBy() string {
	s.r.mu.Lock()
	defer s.r.unlock()
	return s.servedBy
}

// Fetch implements dag.Source.
func (s *Session) Fetch(wants []*dag.Want) {
	r := s.r
	r.mu.Lock()
	defer r.unlock()
	if s.wants == nil {
		s.wants, s.trail = map[*dag.Want]*fetch{}, r.trailOf(s.request.Root)
	}
	for _, want := range wants {
		s.fetch(want)
	}
	s.pump()
}

func (s *Session) fetch(want *dag.Want) {
	r, key := s.r, block.Key(want.CID)
	f := r.fetches[key]
	if f == nil {
		// A fetch may have ended since the caller looked in the cache.
		if b, ok := r.opts.Memory.Peek(key); ok {
			s.answer(want, b, want.Via, nil)
			return
		}
	}
	onDisk := r.opts.Disk != nil && r.opts.Disk.Has(key)
	if !onDisk {
		if err := s.admit(key); err != nil {
			s.answer(want, block.Block{}, nil, err)
			return
		}
	}

	fresh := f == nil
	if fresh {
		r.serial++
		f = &fetch{cid: want.CID, key: key, serial: r.serial, hints: want, opener: s, trail: s.trail}
		r.fetches[key] = f
	}
	s.wants[want] = f
	f.waiters = append(f.waiters, waiter{s, want})
	via, _ := want.Via.(*attempt)
	switch {
	case !fresh:
	case via != nil && r.ride(via, f):
	case onDisk:
		r.readDisk(f, !want.Ahead)
	default:
		s.enqueue(f)
	}
	if !want.Ahead {
		r.urge(f, !s.admitted && (fresh || f.refusable))
	}
	if !onDisk && (want.Ahead || !f.done) {
		s.recordQuery()
	}
}

// admit returns why the session may not turn to the upstreams for a block.
func (s *Session) admit(key string) error {
	r, now := s.r, time.Now()
	if s.request.CachedOnly && !s.admitted {
		return dag.ErrNotCached
	}
	if m, ok := r.misses.get(key); ok && now.Before(m.until) && m.root == s.request.Root {
		return m.err
	}
	if !s.began.IsZero() {
		return nil
	}
	switch {
	case s.admitted:
	case r.opts.Events != nil && r.opts.Events.Full():
		return refusal("events", time.Second, "the receiver of retrieval events is not keeping up")
	case r.opts.MaxResponses > 0 && r.stats.OpenResponses >= r.opts.MaxResponses:
		return refusal("responses", time.Second, "too many responses are open")
	}
	s.began = now
	r.stats.OpenResponses++
	return nil
}

// answer calls a want's Done once the Retriever is unlocked.
func (s *Session) answer(want *dag.Want, b block.Block, bundle dag.Bundle, err error) {
	delete(s.wants, want)
	s.r.afterward = append(s.r.afterward, func() { want.Done(b, bundle, err) })
}

// Urge implements dag.Source.
func (s *Session) Urge(want *dag.Want) {
	s.r.mu.Lock()
	defer s.r.unlock()
	if f := s.wants[want]; f != nil {
		s.r.urge(f, false)
	}
}

// Cancel implements dag.Source. It answers no want, so its caller may hold a
// lock that Done takes.
func (s *Session) Cancel(want *dag.Want) {
	r := s.r
	r.mu.Lock()
	s.withdraw(want)
	for _, do := range r.afterward {
		go do()
	}
	r.afterward = nil
	r.mu.Unlock()
}

func (s *Session) withdraw(want *dag.Want) {
	if f := s.wants[want]; f != nil {
		delete(s.wants, want)
		s.r.leave(f, want)
	}
}

// Close ends the session, whose response sent so many bytes and ended with err.
func (s *Session) Close(bytes int64, err error) {
	r := s.r
	r.mu.Lock()
	defer r.unlock()
	for want := range s.wants {
		s.withdraw(want)
	}
	for a := range s.bundles {
		r.release(a, s)
	}
	if !s.began.IsZero() {
		r.stats.OpenResponses--
	}
	if !s.recorded {
		return
	}
	if err != nil {
		s.record(metrics.Event{Type: "failure", Bytes: bytes, Error: err.Error()})
	} else {
		s.record(metrics.Event{Type: "success", Bytes: bytes})
	}
}

// received notes a block from an upstream, which admits the session for good.
func (s *Session) received(from *source, b block.Block) {
	s.admitted = true
	if s.servedBy == "" && !s.began.IsZero() {
		s.recordQuery()
		s.servedBy = from.Name
		s.record(metrics.Event{Type: "first_byte", Bytes: int64(len(b.Data()))})
	}
}

// recordQuery records the session's first event. A request that was refused on
// arrival has none, or a flood would fill the recorder.
func (s *Session) recordQuery() {
	if !s.recorded {
		s.recorded = true
		s.record(metrics.Event{Type: "query"})
	}
}

func (s *Session) record(e metrics.Event) {
	if events := s.r.opts.Events; events != nil {
		e.Time, e.RequestID, e.CID, e.Upstream = time.Now(), s.request.ID, s.request.Root.String(), s.servedBy
		e.Duration = e.Time.Sub(s.began)
		events.Record(e)
	}
}
