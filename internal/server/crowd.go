package server

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/internal/pressure"
)

const (
	// idleGrace lets a client send the request that it has connected for.
	idleGrace = 250 * time.Millisecond
	// rescanTime is the least time between two searches for idle connections.
	rescanTime = 10 * time.Millisecond
	// maxDroppedBody is what net/http reads of a body that its handler leaves.
	maxDroppedBody = 256 << 10
)

// Admit returns why r is to be refused, if the process has no room for it. When
// descriptors are short, it also has the connection closed after the response.
func Admit(w http.ResponseWriter, r *http.Request) pressure.Shortage {
	c, ok := r.Context().Value(connKey{}).(*conn)
	if !ok {
		return ""
	}
	if c.server.crowd.isOver() {
		w.Header().Set("Connection", "close")
	}
	return c.server.opts.Pressure.Admit()
}

// A crowd is all open connections, in whichever lane.
type crowd struct {
	pressure *pressure.Monitor
	epoch    time.Time // idle times count from here, on the monotonic clock
	conns    sync.Map  // of *conn, as keys

	// These belong to the goroutine that accepts.
	idlers  []idler // the longest idle first
	scanned time.Time
}

type idler struct {
	conn  *conn
	since int64
}

func (w *crowd) add(c *conn) {
	c.idleSince.Store(w.clock(time.Now()))
	w.conns.Store(c, nil)
	w.pressure.Connections.Add(1)
	w.pressure.Newcomers.Add(1)
}

func (w *crowd) remove(c *conn) {
	if _, present := w.conns.LoadAndDelete(c); present {
		w.pressure.Connections.Add(-1)
	}
}

// clock never returns 0, which stands for a connection that is not idle.
func (w *crowd) clock(t time.Time) int64 { return max(int64(t.Sub(w.epoch)), 1) }

func (w *crowd) isOver() bool {
	soft, _ := w.pressure.Room()
	return w.pressure.Connections.Load() > soft
}

// makeRoom closes the longest idle connections while there are too many. It
// returns when another may be accepted, or done is closed.
func (w *crowd) makeRoom(done <-chan struct{}) {
	for w.isOver() {
		if w.closeIdlest() {
			continue
		}
		if _, hard := w.pressure.Room(); w.pressure.Connections.Load() < hard {
			return
		}
		select {
		case <-time.After(rescanTime):
		case <-done:
			return
		}
	}
}

func (w *crowd) closeIdlest() bool {
	if len(w.idlers) == 0 && time.Since(w.scanned) >= rescanTime {
		w.scan()
	}
	for len(w.idlers) > 0 {
		next := w.idlers[0]
		w.idlers[0], w.idlers = idler{}, w.idlers[1:]
		if waiting, _ := next.conn.peek(); !waiting && next.conn.idleSince.Load() == next.since {
			next.conn.Close()
			return true
		}
	}
	return false
}

// scan lists the idle connections once for many closings. Keeping them in order
// all the time would cost every request a lock.
func (w *crowd) scan() {
	latest := int64(time.Since(w.epoch) - idleGrace)
	for key := range w.conns.Range {
		c := key.(*conn)
		if since := c.idleSince.Load(); since != 0 && since <= latest {
			w.idlers = append(w.idlers, idler{c, since})
		}
	}
	slices.SortFunc(w.idlers, func(a, b idler) int { return cmp.Compare(a.since, b.since) })
	w.scanned = time.Now()
}

// follow is net/http's ConnState. A connection is idle until the whole head of
// a request has come, however slowly that is sent.
func follow(nc net.Conn, state http.ConnState) {
	c, ok := nc.(*conn)
	if !ok {
		return
	}
	if c.answer.reset(state == http.StateActive); state == http.StateActive {
		c.setBusy()
	} else {
		c.setIdle(time.Now())
	}
}

// awaitBody drops a request's body, and is idle meanwhile. net/http would wait
// for it too, but on a connection that could not make room for another.
func awaitBody(r *http.Request) {
	if c, ok := r.Context().Value(connKey{}).(*conn); ok {
		c.setIdle(time.Now())
		defer c.setBusy()
	}
	_, _ = io.CopyN(io.Discard, r.Body, maxDroppedBody)
}

func (c *conn) setBusy() {
	if c.idleSince.Swap(0) != 0 {
		c.server.opts.Pressure.Responses.Add(1)
	}
}

func (c *conn) setIdle(now time.Time) {
	if c.idleSince.CompareAndSwap(0, c.server.crowd.clock(now)) {
		c.server.opts.Pressure.Responses.Add(-1)
	}
}
