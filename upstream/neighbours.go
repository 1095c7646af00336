package upstream

import (
	"context"
	"iter"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// minNeighbours is the least span for a store: a usual block, and the CIDs of its
// parts. A cloud charges for each request, and a registry works hard for one.
const minNeighbours = 260 << 10

// Neighbours returns first, and those of the others that the upstream can bring in
// the same request, with how many bytes that takes. It asks the upstream nothing.
// If it returns more than one block, GetMany should follow.
func (s *Slot) Neighbours(first cid.Cid, others iter.Seq[cid.Cid]) (cids []cid.Cid, size int64) {
	if s.store.can.Neighbours == nil {
		return nil, 0
	}
	span := s.store.span()
	if span > 0 {
		s.store.mu.Lock()
		span = max(span, min(minNeighbours, s.store.budget.largestSpan()))
		s.store.mu.Unlock()
	}
	return s.store.can.Neighbours(first, others, span)
}

// GetMany gets what Neighbours has returned, and yields each block once it is
// verified, until yield reports false. Any but the first may be left out without
// an error.
func (s *Slot) GetMany(ctx context.Context, cids []cid.Cid, size int64, yield func(block.Block) bool) error {
	ctx = s.begin(ctx)
	if s.store.can.GetMany == nil {
		return s.end(ctx, result{err: ErrUnsupported, unsent: true})
	}
	blocks, err := s.relay(size, yield, func(yield func(block.Block) bool) error { return s.store.can.GetMany(ctx, cids, yield) })
	return s.end(ctx, result{err: err, cid: cids[0], verified: blocks > 0 && err == nil})
}
