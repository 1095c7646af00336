package dag

import (
	"errors"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// request returns the want for v, with the hints that its place allows.
func (w *walk) request(v *Visit, ahead bool) *Want {
	if w.arrival == nil {
		w.arrival = make(chan struct{}, 1)
	}
	want := &Want{CID: v.CID, Ahead: ahead, Size: v.size, Via: v.via, visit: v}
	leaf := v.CID.Type() == cid.Raw
	if v.inFile() && v.parent.Node.flaw == nil && v.size > 0 && v.size <= block.MaxSize && (leaf || v.whole()) {
		want.File, want.Offset = v.parent.CID, v.offset
	}
	if v.parent.Node.IsDirectory() {
		want.Among, want.Offset = &Selection{Root: v.parent.CID, Scope: w.plan.Scope, Bytes: Whole}, v.offset
	}
	if far := v.inFile() && v.size > block.MaxSize && (!w.waited || v.distance >= maxWindow); !leaf && !far {
		want.More, want.Size = w.selection(v)
	}
	want.Done = func(b block.Block, bundle Bundle, err error) { w.deliver(v, want, b, bundle, err) }
	v.want = want
	return want
}

// selection returns what the plan wants at and below v, if that can be asked for in
// one, and its declared size.
func (w *walk) selection(v *Visit) (_ *Selection, size int64) {
	switch {
	case v.inFile() && w.plan.Scope == ScopeEntity && v.to > max(v.from, 0):
		bytes := Range{max(v.from, 0), min(v.to, v.size) - 1}
		return &Selection{Root: v.CID, Scope: ScopeEntity, Bytes: bytes}, bytes.To - bytes.From + 1
	case v.Part && v.parent.Node.Kind == Shard && w.plan.Scope == ScopeEntity:
		return &Selection{Root: v.CID, Scope: ScopeEntity, Bytes: Whole}, 0
	case w.plan.Scope == ScopeAll && v.size > 0:
		return &Selection{Root: v.CID, Scope: ScopeAll}, v.size
	}
	return nil, v.size
}

// open expands a block that has arrived. If it came for another walk, the blocks
// below it may be on their way too.
func (w *walk) open(v *Visit) {
	if v.err = w.expand(v); v.via != nil || !v.hasMore() {
		return
	}
	if sel, _ := w.selection(v); sel != nil {
		v.cameWith(w.Source.Underway(*sel))
	}
}

func (w *walk) deliver(v *Visit, want *Want, b block.Block, bundle Bundle, err error) {
	var node *Node
	if err == nil {
		node = w.Budget.nodes.decode(want.CID, b.Data())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if v.want != want {
		return // dropped meanwhile
	}
	v.want, v.err = nil, err
	if err == nil {
		v.Block, v.Node, v.sole = b, node, want.Sole
		v.cameWith(bundle)
		w.settle(v)
	}
	if v != w.awaited && v.hasMore() {
		w.fresh = append(w.fresh, v)
	}
	if v == w.awaited || v.hasMore() || w.awaited != nil && w.size < maxWindow {
		select {
		case w.arrival <- struct{}{}:
		default:
		}
	}
}

// settle opens a block that has arrived, and charges what it really weighs.
// If its declared size was a lie and there is no room for it, it is let go
// until the reader gets there, and reading ahead stops short of it.
func (w *walk) settle(v *Visit) bool {
	if w.open(v); v == w.awaited {
		return true
	}
	more := max(v.Node.footprint(), minWeight) - v.charged
	if (more <= 0 || w.held+more <= 2*w.span()) && w.charge(v, more) {
		return true
	}
	w.discharge(v)
	v.Block, v.Node, v.next, v.end = block.Block{}, nil, 0, 0
	v.err = errNoRoom
	return false
}

// errNoRoom never reaches a caller: the reader asks again for what failed ahead.
var errNoRoom = errors.New("no room to read ahead")
