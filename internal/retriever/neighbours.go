package retriever

import (
	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// packNeighbours takes along those of the fetches behind f whose blocks lie beside
// its own in a store of files. They need not be of one file, or of one folder.
func (r *Retriever) packNeighbours(a *attempt, f *fetch) bool {
	s := f.lead().session
	behind := s.behind(f)
	if len(behind) == 0 {
		return false
	}
	cids, size := a.slot.Neighbours(f.cid, func(yield func(cid.Cid) bool) {
		for _, n := range behind {
			if s.holds(n) && !n.noCAR && !yield(n.cid) {
				return
			}
		}
	})
	if len(cids) < 2 {
		return false
	}
	for _, c := range cids[1:] {
		r.fetches[block.Key(c)].attach(a)
	}
	a.bundle = &bundle{attempt: a, neighbours: cids, size: size, debtor: s, owed: size}
	a.bundle.car.Root = f.cid
	s.cost, s.owed = int(size), s.owed+size
	return true
}
