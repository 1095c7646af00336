package dag

import (
	"errors"
	"slices"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	minWeight     = 16 << 10  // what tracking any block costs, and a bound on their number
	unknownWeight = 256 << 10 // for a link that declares no size
	linkWeight    = 128       // memory for one decoded link
)

// weight is how far a link moves the reader on, going by what it declares.
func (w *walk) weight(parent *Visit, part bool, size int64) int64 {
	switch {
	case part && parent.Node.Kind == Shard && w.plan.Scope != ScopeAll:
		return minWeight // its size counts files that a listing does not read
	case size == 0 && !part:
		return unknownWeight
	}
	return min(max(size, minWeight), End/4)
}

// scan calls f for each link ahead of the reader, in order, with its distance
// and its weight, until f reports false. It goes into the blocks that have
// arrived, and steps over the rest by their weight.
func (w *walk) scan(f func(parent *Visit, i int, distance, weight int64) bool) {
	var distance int64
	var descend func(*Visit) bool
	descend = func(parent *Visit) bool {
		for i := parent.next; i < len(parent.follow); i++ {
			link := parent.Node.Links[parent.follow[i].link]
			_, entry := parent.Node.entryName(link)
			weight := w.weight(parent, !entry, link.Size)
			if !f(parent, i, distance, weight) {
				return false
			}
			if v := parent.below[i]; v == nil || len(v.follow) == 0 {
				distance = min(distance+weight, End/2)
			} else if distance += minWeight; !descend(v) {
				return false
			}
		}
		return true
	}
	if v := w.awaited; v != nil && v.Node == nil {
		distance = w.weight(v.parent, v.Part, v.size)
	} else if v != nil && !descend(v) {
		return
	}
	for _, parent := range slices.Backward(w.stack) {
		if !descend(parent) {
			return
		}
	}
}

// readAhead appends wants for what lies within the window. Inner nodes are
// wanted from twice as far, so that their leaves are known in time. The window
// moves in strides, which leaves runs of blocks that can travel together.
func (w *walk) readAhead(wants []*Want) []*Want {
	span := w.span()
	if span == 0 || !w.stale && w.slid < span/8 {
		return wants
	}
	w.stale, w.slid = false, 0
	w.scan(func(parent *Visit, i int, distance, weight int64) bool {
		if distance >= 2*span {
			return false
		}
		inner := weight > block.MaxSize
		if distance >= span && !inner {
			return true
		}
		v := parent.at(i)
		if v.Node != nil || v.want != nil || v.err != nil || w.redundant(v) {
			return true
		}
		if v.err = w.allow(v); v.err != nil {
			return false // the walk will end there
		}
		if inner {
			weight = minWeight
		}
		if w.held+weight > 2*span || !w.charge(v, weight) {
			return false
		}
		if w.atHand(v) {
			return w.settle(v)
		}
		wants = append(wants, w.request(v, true))
		return true
	})
	return wants
}

// request returns the want for v, with the hints that its place allows.
func (w *walk) request(v *Visit, ahead bool) *Want {
	if w.arrival == nil {
		w.arrival = make(chan struct{}, 1)
	}
	want := &Want{CID: v.CID, Ahead: ahead, Size: v.size, Via: v.via}
	leaf := v.CID.Type() == cid.Raw
	if v.inFile() && v.parent.Node.flaw == nil && v.size > 0 && v.size <= block.MaxSize && (leaf || v.whole()) {
		want.File, want.Offset = v.parent.CID, v.offset
	}
	switch {
	case leaf:
	case v.inFile() && w.plan.Scope == ScopeEntity && v.to > max(v.from, 0):
		bytes := Range{max(v.from, 0), min(v.to, v.size) - 1}
		want.More = &Selection{Root: v.CID, Scope: ScopeEntity, Bytes: bytes}
		want.Size = bytes.To - bytes.From + 1
	case w.plan.Scope == ScopeAll && v.size > 0:
		want.More = &Selection{Root: v.CID, Scope: ScopeAll}
	}
	want.Done = func(b block.Block, bundle Bundle, err error) { w.deliver(v, want, b, bundle, err) }
	v.want = want
	return want
}

func (w *walk) deliver(v *Visit, want *Want, b block.Block, bundle Bundle, err error) {
	var node *Node
	if err == nil {
		node = decode(want.CID, b.Data())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if v.want != want {
		return // dropped meanwhile
	}
	v.want, v.err = nil, err
	if err == nil {
		v.Block, v.Node = b, node
		v.cameWith(bundle)
		w.settle(v)
	}
	w.stale = w.stale || len(v.follow) > 0
	if v == w.awaited || w.stale {
		select {
		case w.arrival <- struct{}{}:
		default:
		}
	}
}

// settle expands a block that has arrived, and charges what it really weighs.
// If its declared size was a lie and there is no room for it, it is let go
// until the reader gets there, and reading ahead stops short of it.
func (w *walk) settle(v *Visit) bool {
	v.err = w.plan.expand(v)
	if v == w.awaited {
		return true
	}
	actual := max(int64(len(v.Block.Data())+linkWeight*len(v.Node.Links)), minWeight)
	declared := v.charged
	w.discharge(v)
	if actual <= declared || w.held+actual <= 2*w.span() {
		if w.charge(v, actual) {
			return true
		}
	}
	v.Block, v.Node, v.follow, v.below = block.Block{}, nil, nil, nil
	v.err = errNoRoom
	return false
}

// errNoRoom never reaches a caller: the reader asks again for what failed ahead.
var errNoRoom = errors.New("no room to read ahead")

func (w *walk) charge(v *Visit, n int64) bool {
	if !w.Budget.Take(n) {
		return false
	}
	v.charged = n
	w.held += n
	return true
}

func (w *walk) discharge(v *Visit) {
	w.Budget.Give(v.charged)
	w.held -= v.charged
	v.charged = 0
}

// drop gives up v and all that was read ahead below it.
func (w *walk) drop(v *Visit) {
	if v == nil {
		return
	}
	if v.want != nil {
		w.Source.Cancel(v.want)
		v.want = nil
	}
	w.discharge(v)
	for _, below := range v.below {
		w.drop(below)
	}
}

// trim gives up what lies beyond the window.
func (w *walk) trim() {
	if w.held == 0 {
		return
	}
	w.scan(func(parent *Visit, i int, distance, _ int64) bool {
		if distance >= w.size {
			w.drop(parent.below[i])
			parent.below[i] = nil
		}
		return w.held > 0
	})
}
