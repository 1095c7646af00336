package dag

import (
	"sync"
	"sync/atomic"
)

// A demand counts those who read ahead, and adds up their windows.
type demand struct{ readers, windows atomic.Int64 }

// change notes a new size for one reader's window, which is 0 when it is closed.
func (d *demand) change(from, to int64) {
	d.readers.Add(min(to, 1) - min(from, 1))
	d.windows.Add(to - from)
}

// fraction is what is due to a reader with the given window. Half is split
// evenly, so that a new reader gets going, and half by the size of the windows,
// so that many slow readers do not hold back a quick one.
func (d *demand) fraction(window int64) float64 {
	even := 1 / float64(max(d.readers.Load(), 1))
	bySize := float64(window) / float64(max(d.windows.Load(), window, 1))
	return (even + bySize) / 2
}

// A claim is one client's read-ahead.
type claim struct {
	walks demand
	held  atomic.Int64
}

// window is what the client counts for among others: as one walk at most,
// however many it has.
func (c *claim) window() int64 { return min(c.walks.windows.Load(), maxWindow) }

// claims are those of the clients that have a window open.
type claims struct {
	clients demand

	mu       sync.Mutex
	byClient map[string]*claim
}

// resize notes a new size for one of a client's windows, and returns its claim.
func (s *claims) resize(client string, from, to int64) *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.byClient[client]
	if c == nil {
		c = new(claim)
		s.byClient[client] = c
	}
	before := c.window()
	c.walks.change(from, to)
	s.clients.change(before, c.window())
	if c.window() == 0 {
		delete(s.byClient, client)
	}
	return c
}

// share is what a client's walks divide among them. A quarter of the
// budget is left for bundles, and for clients that have yet to start.
func (b *Budget) share(c *claim) int64 {
	return int64(float64(b.room()) * 3 / 4 * b.claims.clients.fraction(c.window()))
}

// allows reports whether a client may want n bytes more. Its walks can be over
// their shares for a while, after those have shrunk, but not by all that is left.
func (b *Budget) allows(c *claim, n int64) bool { return c.held.Load()+n <= b.share(c)/6*7 }
