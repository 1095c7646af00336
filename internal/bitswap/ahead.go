package bitswap

import (
	"container/list"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
)

// A window opens at firstWindow, and grows by twice what the peer takes. So what is
// fetched in vain stays in proportion to what was of use.
const (
	firstWindow = 4 << 20
	maxWindow   = 32 << 20
	// maxScan bounds the links that one stride looks at, since some weigh nothing.
	maxScan = 2 * maxWindow / minWeight
)

// A window is the links that a transfer fetches ahead: those that come after the one
// that the peer last asked for. It moves in strides, which leaves runs of blocks
// that can travel together.
type window struct {
	next  *list.Element
	cold  bool  // a block was not in memory; until then the window stays shut
	taken int64 // bytes since it opened
	slid  int64 // bytes since the last stride
	stale bool  // the peer has gone somewhere else
}

// readAhead is what a remote holds for all its windows.
type readAhead struct {
	held    list.List // of *link, the one that left a window first at the front
	charged int64
	stride  int64
}

// reach moves the window to where the peer has got.
func (t *transfer) reach(l *link) {
	if !l.asked {
		l.asked = true
		l.family.asked++
	}
	t.next, t.stale = l.place.Next(), t.stale || l.fetch == nil
}

// readAhead fetches what has come into a transfer's window.
func (r *remote) readAhead(t *transfer) {
	if !t.cold || t.next == nil {
		return
	}
	most := min(2*maxWindow, r.memory.lease.Share()/2) // the other half is for wants
	span := min(firstWindow+2*t.taken, most/2)
	if !t.stale && t.slid < span/8 {
		return
	}
	t.stale, t.slid = false, 0
	r.ahead.stride++
	var wants []*dag.Want
	for at, n := t.next, 0; at != nil && span > 0 && n < maxScan; at, n = at.Next(), n+1 {
		l := at.Value.(*link)
		if !l.family.likely() {
			break
		}
		weight := r.memory.weight(l.hints.Size)
		switch {
		case l.fetch != nil:
			r.ahead.held.MoveToBack(l.held)
			weight = l.charged
		case l.asked, l.tried, r.permit(l.hints.CID) != nil:
			continue
		case r.makeRoom(weight, most):
			wants = append(wants, r.fetchAhead(l, weight))
		default:
			span = 0
		}
		l.stride, span = r.ahead.stride, span-weight
	}
	if len(wants) > 0 {
		t.session.Fetch(wants)
	}
}

// makeRoom takes n bytes, if need be from links that the window has left behind.
func (r *remote) makeRoom(n, most int64) bool {
	for r.ahead.charged+n > most {
		first := r.ahead.held.Front()
		if first == nil || first.Value.(*link).stride == r.ahead.stride {
			return false
		}
		r.drop(first.Value.(*link))
	}
	if !r.memory.lease.Take(n) {
		return false
	}
	r.ahead.charged += n
	return true
}

func (r *remote) fetchAhead(l *link, weight int64) *dag.Want {
	want := l.hints
	want.Ahead = true
	l.charged, l.held = weight, r.ahead.held.PushBack(l)
	l.fetch = r.newFetch(l.transfer, want, func(b block.Block, err error) {
		if err != nil || !r.reweigh(l, weightOf(b)) {
			r.drop(l)
			l.tried = true // a want for it has its own try
		}
	})
	return &l.fetch.want
}

// reweigh charges what a block really weighs, since declared sizes are only hints.
func (r *remote) reweigh(l *link, weight int64) bool {
	more := weight - l.charged
	if more > 0 && (r.ahead.charged+more > 2*maxWindow || !r.memory.lease.Take(more)) {
		return false
	}
	r.memory.lease.Give(max(-more, 0))
	r.ahead.charged, l.charged = r.ahead.charged+more, weight
	return true
}

// adopt takes a link's fetch out of the read-ahead, and returns it.
func (r *remote) adopt(l *link) *fetch {
	f := l.fetch
	r.ahead.held.Remove(l.held)
	r.memory.lease.Give(l.charged)
	r.ahead.charged -= l.charged
	l.fetch, l.held, l.charged = nil, nil, 0
	return f
}

func (r *remote) drop(l *link) {
	if l.fetch != nil {
		r.adopt(l).cancel()
	}
}

func (r *remote) closeWindow(t *transfer) {
	for at := r.ahead.held.Front(); at != nil; {
		l := at.Value.(*link)
		if at = at.Next(); l.transfer == t {
			r.drop(l)
		}
	}
	t.window = window{}
}
