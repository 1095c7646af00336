package store

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// maxGap is how much is read and dropped between two blocks, to save a request.
	// It has room for the inner node that a CAR has between a file's leaves.
	maxGap = 64 << 10
	// After maxStrays blocks in a row that lie elsewhere, the CAR is taken to be in
	// another order than the wants.
	maxStrays = 8
)

// Neighbours returns first, and those of the others that one read of at most span
// bytes brings with it. It also returns the size of that read. It reads nothing.
func (s *Store) Neighbours(first cid.Cid, others iter.Seq[cid.Cid], span int64) (cids []cid.Cid, size int64) {
	places := s.shelf.index.find(first)
	if len(places) == 0 {
		return nil, 0
	}
	r := s.runAround(wanted{first, places[0]}, others, span)
	for _, w := range r.blocks {
		cids = append(cids, w.cid)
	}
	return cids, r.end - r.start
}

// GetMany yields the blocks that Neighbours has returned, until yield reports
// false. Any but the first may be left out without an error.
func (s *Store) GetMany(ctx context.Context, cids []cid.Cid, yield func(block.Block) bool) error {
	return s.find(ctx, cids[0], search{
		inCAR: func(name string, e entry) error {
			return s.readRun(ctx, name, s.runAround(wanted{cids[0], e}, slices.Values(cids[1:]), math.MaxInt64), yield)
		},
		inFiles: func(files *BlockFiles) error {
			b, err := files.Get(ctx, cids[0])
			if err == nil {
				yield(b)
			}
			return err
		},
	})
}

// A run is a range of a CAR, and the blocks in it that are wanted.
type run struct {
	blocks     []wanted // the first is the one that the others come along with
	start, end int64
	useful     int64
}

func runOf(w wanted) run { return run{[]wanted{w}, w.offset, w.end(), int64(w.size)} }

func (s *Store) runAround(first wanted, others iter.Seq[cid.Cid], span int64) run {
	r, strays := runOf(first), 0
	for c := range others {
		places := s.shelf.index.find(c)
		if i := slices.IndexFunc(places, func(e entry) bool { return e.car == first.car }); i >= 0 && r.take(wanted{c, places[i]}, span) {
			strays = 0
		} else if strays++; strays == maxStrays {
			break
		}
	}
	return r
}

// take adds a block, if that is near and leaves about half of the range of use.
func (r *run) take(w wanted, span int64) bool {
	start, end, useful := min(r.start, w.offset), max(r.end, w.end()), r.useful+int64(w.size)
	if gap := max(w.offset-r.end, r.start-w.end()); gap > maxGap || w.size > maxSection || end-start > min(span, 2*useful+maxGap) {
		return false
	}
	r.blocks, r.start, r.end, r.useful = append(r.blocks, w), start, end, useful
	return true
}

// inOrder returns the blocks as they lie in the CAR.
func (r *run) inOrder() []wanted {
	return slices.SortedStableFunc(slices.Values(r.blocks), func(a, b wanted) int { return cmp.Compare(a.offset, b.offset) })
}
