package dag

import (
	"slices"

	"github.com/sluice-gateway/sluice/block"
)

const (
	minWeight     = 16 << 10  // what tracking any block costs, and a bound on their number
	unknownWeight = 256 << 10 // for a link that declares no size
)

// weight is how far a link moves the reader on, going by what it declares.
func (w *walk) weight(parent *Visit, part bool, size int64) int64 {
	switch {
	case part && w.plan.lists(parent.Node):
		return minWeight // its size counts files that a listing does not read
	case size == 0 && !part:
		return unknownWeight
	}
	return min(max(size, minWeight), End/4)
}

// A scan calls its function for links ahead of the reader, in order, until that
// reports false. It goes into the blocks that have arrived, and steps over the
// rest by their weight.
type scan struct {
	*walk
	distance int64
	visit    func(parent *Visit, i int, distance, weight int64) bool
}

func (s *scan) all() {
	if v := s.awaited; v != nil && v.Node == nil {
		s.distance = s.weight(v.parent, v.Part, v.size)
	} else if v != nil && !s.below(v) {
		return
	}
	for _, parent := range slices.Backward(s.stack) {
		if !s.below(parent) {
			return
		}
	}
}

func (s *scan) below(parent *Visit) bool {
	for i := parent.next; i < parent.end; i++ {
		weight := int64(minWeight)
		if !s.plan.lists(parent.Node) {
			size, entry := parent.Node.declared(i)
			weight = s.weight(parent, !entry, size)
		}
		if !s.visit(parent, i, s.distance, weight) {
			return false
		}
		if v := parent.made(i); v == nil || !v.hasMore() {
			s.distance = min(s.distance+weight, End/2)
		} else if s.distance += minWeight; !s.below(v) {
			return false
		}
	}
	return true
}

// readAhead appends wants for what lies within the window. The window moves in
// strides, which leaves runs of blocks that can travel together. In between,
// only the links of blocks that have just arrived are looked at.
func (w *walk) readAhead(wants []*Want) []*Want {
	span, fresh := w.span(), w.fresh
	stride := w.stale || w.slid >= span/8
	if w.fresh = nil; span == 0 || !stride && len(fresh) == 0 {
		return wants
	}
	s := scan{walk: w, visit: func(parent *Visit, i int, distance, weight int64) bool {
		want, more := w.consider(parent, i, distance, weight, span)
		if want != nil {
			wants = append(wants, want)
		}
		return more
	}}
	if stride {
		w.stale, w.slid = false, 0
		s.all()
		return wants
	}
	for _, v := range fresh {
		if s.distance = v.distance; !v.dropped {
			s.below(v)
		}
	}
	return wants
}

// consider returns the want for a link if it is time for one, and whether to
// look further. Inner nodes are wanted from so far that their leaves are known in
// time, even if the window should double twice.
func (w *walk) consider(parent *Visit, i int, distance, weight, span int64) (_ *Want, more bool) {
	inner := weight > block.MaxSize
	if reach := min(4*span, 2*maxWindow); distance >= reach || distance >= span && !inner {
		return nil, distance < reach
	}
	v := parent.made(i)
	if v == nil {
		v = w.plan.branch(parent, i)
	}
	if v.distance = distance; v.Node != nil || v.want != nil || v.err != nil || w.redundant(v) {
		return nil, true
	}
	parent.put(i, v)
	if v.err = w.allow(v); v.err != nil {
		return nil, false // the walk will end there
	}
	if inner {
		weight = minWeight
	}
	if w.held+weight > 2*span || !w.Budget.allows(w.claim, weight) || !w.charge(v, weight) {
		return nil, false
	}
	if w.atHand(v) {
		return nil, w.settle(v)
	}
	return w.request(v, true), true
}

// charge adds n bytes, or takes them off, to what v is charged.
func (w *walk) charge(v *Visit, n int64) bool {
	switch {
	case n == 0:
		return true
	case n < 0:
		w.Budget.Give(-n)
	case !w.Budget.Take(n):
		return false
	}
	v.charged += n
	w.held += n
	w.claim.held.Add(n)
	return true
}

func (w *walk) discharge(v *Visit) { w.charge(v, -v.charged) }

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
	v.dropped = true
	for _, below := range v.below {
		w.drop(below)
	}
}

// trim gives up what lies beyond the window.
func (w *walk) trim() {
	if w.held == 0 {
		return
	}
	w.fresh = nil
	s := scan{walk: w, visit: func(parent *Visit, i int, distance, _ int64) bool {
		if v := parent.made(i); v != nil && distance >= w.size {
			w.drop(v)
			parent.put(i, nil)
		}
		return w.held > 0
	}}
	s.all()
}
