package retriever

import (
	"context"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/access"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/fleet"
)

// A Request is what a session is opened for.
type Request struct {
	Root cid.Cid
	ID   string
	// Trace, if set, is passed on to upstreams, and comes back in events.
	Trace access.Trace
	// Client is who asks.
	Client string
	// CachedOnly forbids the use of any upstream.
	CachedOnly bool
	// Interrupt, if set, makes the response's writes fail. It is called when the
	// response has begun and loses its place, and must be quick.
	Interrupt func()
}

// A Session is the dag.Source of one response. Only Cancel may be called from
// another goroutine than the response's, and Underway once a want has been fetched.
type Session struct {
	r       *Retriever
	ctx     context.Context
	request Request
	// root is set by the first miss. Until then nobody else knows of the session,
	// and it takes no lock.
	root *fleet.Root

	entered   time.Time // when it passed the door
	begun     bool      // it has a block from an upstream or has sent its status, and is no longer refused
	committed bool      // it has sent its status
	dismissed error     // why it gets no more blocks
	inside    bool      // it counts as an open response

	background bool // no client waits for it

	walks   bool // it has resolved its path, and expects work
	sized   bool // it can no longer be refused for that
	work    dag.Work
	granted dag.Work // before that was known

	reported      bool // it has reported Began
	servedBy      string
	account       account
	fromDisk      int   // bytes
	fromUpstreams int64 // bytes
	diskReads     int   // begun and not ended, most of which wait for a turn
	waiters       map[*dag.Want]*waiter
	bundles       map[*bundle]struct{}
	backlog
	ledger
}

// Open starts a session, which must be closed. ctx ends when its client leaves.
func (r *Retriever) Open(ctx context.Context, request Request) *Session {
	return &Session{r: r, ctx: ctx, request: request}
}

// lock takes the Retriever's lock, if the session has need of it, and returns
// how to release it.
func (s *Session) lock() (unlock func()) {
	if s.root == nil {
		return func() {}
	}
	s.r.mu.Lock()
	return s.r.unlock
}

// join makes the session known to others, at its first miss.
func (s *Session) join() {
	if s.root == nil {
		s.root, s.waiters, s.bundles = s.r.opts.Fleet.Root(s.request.Root), map[*dag.Want]*waiter{}, map[*bundle]struct{}{}
		s.root.Readers.Add(1)
	}
}

// Cached implements dag.Source.
func (s *Session) Cached(c cid.Cid) (block.Block, bool) { return s.r.Cached(block.Key(c)) }

// Commit says that the response's status is being sent.
func (s *Session) Commit() {
	defer s.lock()()
	s.begun, s.committed = true, true
	s.learnSize()
}

// ServedBy returns the upstream that gave the session's first block, if any.
func (s *Session) ServedBy() string {
	defer s.lock()()
	return s.servedBy
}

// Fetch implements dag.Source.
func (s *Session) Fetch(wants []*dag.Want) {
	s.join()
	defer s.lock()()
	s.awaitDoor(wants[0])
	for _, want := range wants {
		s.want(want)
	}
	s.pump()
}

// want joins the fetch of a block, or begins it.
func (s *Session) want(want *dag.Want) {
	r, key := s.r, block.Key(want.CID)
	if s.dismissed != nil {
		s.answer(want, block.Block{}, nil, s.dismissed)
		return
	}
	f := r.fetches[key]
	if f == nil { // one may have ended since the caller looked in the cache
		if b, ok := r.opts.Caches.Peek(key); ok {
			via := want.Via
			if with := r.underway(want.More); with != nil {
				via = with.usedBy(s)
			}
			s.answer(want, b, via, nil)
			return
		}
	}
	onDisk := r.opts.Caches.OnDisk(key)
	if !onDisk {
		if err := s.enter(key); err != nil {
			s.answer(want, block.Block{}, nil, err)
			return
		}
		if f = r.fetches[key]; f == nil { // which may have ended with a response that gave way
			if err := s.weigh(); err != nil {
				s.dismiss(err)
				s.answer(want, block.Block{}, nil, err)
				return
			}
		}
	}

	w := &waiter{session: s, want: want}
	if !want.Ahead {
		w.deadline = time.Now().Add(r.opts.Timeout)
		w.clock(true, false)
	}
	if f == nil {
		f = r.begin(w, onDisk)
	} else if r.share(f, w); !want.Ahead {
		r.hurry(f)
	}
	if !onDisk && f.state != ended {
		s.reportBegan()
	}
}

// answer calls a want's Done once the Retriever is unlocked.
func (s *Session) answer(want *dag.Want, b block.Block, via dag.Bundle, err error) {
	if delete(s.waiters, want); err != nil {
		s.account.wentTo(access.Miss)
	}
	s.r.afterward = append(s.r.afterward, func() { want.Done(b, via, err) })
}

// received notes a block from an upstream, which admits the session for good.
func (s *Session) received(b block.Block, from string) {
	s.begun = true
	if s.servedBy == "" && !s.entered.IsZero() {
		s.reportBegan()
		s.servedBy = from
		s.report(FirstByte, int64(len(b.Data())), nil)
	}
}

// Urge implements dag.Source.
func (s *Session) Urge(want *dag.Want) {
	defer s.lock()()
	if w := s.waiters[want]; w != nil {
		w.deadline = time.Now().Add(s.r.opts.Timeout)
		s.r.hurry(w.fetch)
	}
}

// Cancel implements dag.Source. It answers no want, so its caller may hold a
// lock that Done takes.
func (s *Session) Cancel(want *dag.Want) {
	r := s.r
	r.mu.Lock()
	if w := s.waiters[want]; w != nil {
		r.leave(w)
	}
	for _, do := range r.afterward {
		go do()
	}
	r.afterward = nil
	r.mu.Unlock()
}

// Close ends the session, whose response sent so many bytes and ended with err.
func (s *Session) Close(bytes int64, err error) {
	defer s.lock()()
	if s.waiting = nil; s.root != nil {
		s.root.Readers.Add(-1)
	}
	for _, w := range s.waiters {
		s.r.leave(w)
	}
	for b := range s.bundles {
		s.r.release(b, s)
	}
	s.exit()
	s.balance(bytes)
	switch {
	case !s.reported:
	case err == nil:
		s.report(Succeeded, bytes, nil)
	case s.ctx.Err() != nil:
		s.report(Cancelled, bytes, nil)
	default:
		s.report(Failed, bytes, err)
	}
}
