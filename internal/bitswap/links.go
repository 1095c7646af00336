package bitswap

import (
	"container/list"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
)

// A peer may have ownLinks remembered in any case, and up to maxLinks while all
// together have fewer than maxAllLinks. Each takes about 300 bytes.
const (
	ownLinks    = 256
	maxLinks    = 1 << 16
	maxAllLinks = 1 << 18
)

// A link leads from a block that the peer was sent to one that it has yet to get.
type link struct {
	transfer *transfer
	family   *family
	hints    dag.Want
	place    *list.Element // among the transfer's links
	asked    bool
	tried    bool // it could not be fetched ahead

	// These are set while it is fetched or held ahead of a want.
	fetch   *fetch
	charged int64
	held    *list.Element
	stride  int64 // in which it was last within the window
}

// A family is the links of one block.
type family struct {
	ofFile bool
	asked  int
}

// likely reports whether the peer can be expected to ask for all of them. One
// entry of a folder is only a step on a path.
func (f *family) likely() bool { return f.ofFile || f.asked > 1 }

// follow notes that a want's block is being sent, and puts its links in its place.
func (r *remote) follow(w *want) {
	t := w.transfer
	if w.cid.Type() != cid.Raw {
		if children := r.server.opts.Budget.Children(w.cid, w.block); children.Len() > 0 {
			r.allowLinks(w.cid, w.block)
			r.expect(t, children.Work())
			// A peer that waits for just this block goes down next. One that asks for
			// many goes on sideways.
			if first := r.link(t, children, r.links[w.cid]); first != nil && w.alone {
				t.next, t.stale = first, true
			}
		}
	}
	if own := r.links[w.cid]; own != nil {
		if r.unlink(own); own.transfer != t {
			r.settle(own.transfer)
		}
	}
}

// link adds links to a transfer, before the one that led to their parent. It returns
// the first.
func (r *remote) link(t *transfer, children dag.Children, before *link) (first *list.Element) {
	f := &family{ofFile: children.OfFile()}
	for hints := range children.Wants() {
		if _, inline := block.Inline(hints.CID); inline || r.links[hints.CID] != nil || block.Check(hints.CID) != nil {
			continue
		}
		if !r.roomForLink() {
			break
		}
		l := &link{transfer: t, family: f, hints: hints}
		if before != nil && before.transfer == t {
			l.place = t.links.InsertBefore(l, before.place)
		} else {
			l.place = t.links.PushBack(l)
		}
		r.server.links.Add(1)
		if r.links[hints.CID] = l; first == nil {
			first = l.place
		}
	}
	return first
}

// roomForLink reports whether the peer may have one more, if need be at the cost of
// its older transfers.
func (r *remote) roomForLink() bool {
	for len(r.links) >= maxLinks || len(r.links) >= ownLinks && r.server.links.Load() >= maxAllLinks {
		if !r.forgetOldest() {
			return false
		}
	}
	return true
}

func (r *remote) unlink(l *link) {
	t := l.transfer
	if r.drop(l); t.next == l.place {
		t.next = l.place.Next()
	}
	t.links.Remove(l.place)
	delete(r.links, l.hints.CID)
	r.server.links.Add(-1)
}
