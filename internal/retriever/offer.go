package retriever

import (
	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
)

// An offer says that a bundle is bringing a selection, whose first block has come.
// A walk that finds that block in the cache joins the bundle by way of the offer,
// and so does not ask again for the blocks below.
type offer struct {
	dag.Selection
	bundle *bundle
}

// bringsBelow reports whether b brings what a walk wants below the block that it got.
func (b *bundle) bringsBelow(want *dag.Want, got block.Block) bool {
	return b != nil && b.stashes && (want.Via == dag.Bundle(b) ||
		b.selection != nil && want.More != nil && b.selection.Equal(*want.More) ||
		b.file.Defined() && want.File == b.file && int64(len(got.Data())) < want.Size ||
		b.lists(want))
}

// offerTo returns b if it brings what w's walk wants below the given block.
func (b *bundle) offerTo(w *waiter, got block.Block) dag.Bundle {
	if !b.bringsBelow(w.want, got) {
		return nil
	}
	if !isLeaf(w.want, got) {
		b.parents = append(b.parents, parent{w.want.CID, got})
	}
	return b.usedBy(w.session)
}

// publish makes the same offer to the walks that are yet to come, before any can find
// the block in a cache. A want that came by way of b lies within an earlier offer.
func (r *Retriever) publish(b *bundle, f *fetch, got block.Block) {
	for _, w := range f.waiters {
		if want := w.want; want.More != nil && want.Via != dag.Bundle(b) && !isLeaf(want, got) && b.bringsBelow(want, got) {
			o := &offer{*want.More, b}
			b.offers = append(b.offers, o)
			r.offers.Store(o.Root, o)
			return
		}
	}
}

// Underway implements dag.Source.
func (s *Session) Underway(sel dag.Selection) dag.Bundle {
	b := s.r.underway(&sel)
	if b == nil {
		return nil
	}
	s.join()
	defer s.lock()()
	return b.usedBy(s)
}

// underway returns the bundle that is bringing a selection, or nil. It needs no lock.
func (r *Retriever) underway(sel *dag.Selection) *bundle {
	if sel == nil {
		return nil
	}
	if value, ok := r.offers.Load(sel.Root); ok && value.(*offer).Equal(*sel) {
		return value.(*offer).bundle
	}
	return nil
}
