package dag

import "hash/maphash"

const (
	maxDepth     = 512     // blocks from the root to the deepest one
	maxLinks     = 1 << 16 // in one block
	maxOpenLinks = 1 << 18 // in the blocks from the root to the one being read
	maxDistinct  = 1 << 21 // blocks that a walk without duplicates remembers

	// A DAG that links to the same few blocks over and over can stand for more
	// than could ever be sent. A walk follows freeLinks, and repeatsPerLink
	// more for every link that it sees for the first time. The links of a file
	// are free if they stand for bytesPerFreeLink each: a file of zeros repeats
	// itself too, but its size is declared.
	freeLinks        = 1 << 15
	repeatsPerLink   = 64
	bytesPerFreeLink = 64
	maxRemembered    = 1 << 16
)

// A cidSet remembers CIDs by a hash that nobody outside can predict.
type cidSet map[uint64]struct{}

var cidSeed = maphash.MakeSeed()

func (s cidSet) has(v *Visit) bool {
	_, ok := s[maphash.String(cidSeed, v.CID.KeyString())]
	return ok
}

func (s *cidSet) add(v *Visit) {
	if *s == nil {
		*s = cidSet{}
	}
	(*s)[maphash.String(cidSeed, v.CID.KeyString())] = struct{}{}
}

// A fuse stops a walk through a link bomb.
type fuse struct {
	seen            cidSet
	followed, fresh int
}

func (f *fuse) check(v *Visit) error {
	links := len(v.follow)
	if links == 0 || v.Node.Kind == File && v.Node.Size/int64(links) >= bytesPerFreeLink {
		return nil
	}
	f.followed += links
	if !f.seen.has(v) {
		f.fresh += links
		if len(f.seen) < maxRemembered {
			f.seen.add(v)
		}
	}
	if f.followed > freeLinks+repeatsPerLink*f.fresh {
		return malformed(v.CID, "is part of a link bomb: %d links repeat the same %d", f.followed, f.fresh)
	}
	return nil
}
