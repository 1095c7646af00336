package store

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

const (
	// maxBlocks bounds the index of one store, at up to 30 bytes a block.
	maxBlocks    = 1 << 24
	indexBuckets = 1 << 14
)

var errIndexFull = fmt.Errorf("the CARs have more than %d blocks in all", maxBlocks)

// An entry says where in a CAR a block's section is said to be. Whoever reads
// there finds the whole CID, so the first bytes of its digest are enough.
type entry struct {
	digest uint64
	offset int64
	size   uint32
	car    uint32
}

func shortDigest(digest []byte) uint64 {
	var first [8]byte
	copy(first[:], digest)
	return binary.BigEndian.Uint64(first[:])
}

func shortDigestOf(c cid.Cid) uint64 {
	hash, err := multihash.Decode(c.Hash())
	if err != nil {
		return 0
	}
	return shortDigest(hash.Digest)
}

// An index finds blocks in all CARs of a store. It is no map, which would take
// twice the memory and could not hold a block that several CARs have.
type index struct {
	seed maphash.Seed
	// room is how many more entries there may be, here or in an entryList.
	room atomic.Int64

	mu      sync.RWMutex
	buckets [indexBuckets][]entry
}

func newIndex(capacity int64) *index {
	x := &index{seed: maphash.MakeSeed()}
	x.room.Store(capacity)
	return x
}

func (x *index) bucket(digest uint64) *[]entry {
	return &x.buckets[maphash.Comparable(x.seed, digest)%indexBuckets]
}

// maxCandidates is how many places are tried for one block.
const maxCandidates = 4

// find returns where c may be, the newest CAR first.
func (x *index) find(c cid.Cid) (found []entry) {
	digest := shortDigestOf(c)
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, e := range slices.Backward(*x.bucket(digest)) {
		if e.digest == digest && len(found) < maxCandidates {
			found = append(found, e)
		}
	}
	return found
}

// add takes over the entries of a list, and their room.
func (x *index) add(car uint32, list *entryList) {
	for batch := range slices.Chunk(list.entries, 1<<12) { // readers get their turns between
		x.mu.Lock()
		for _, e := range batch {
			bucket := x.bucket(e.digest)
			if n := len(*bucket); n == cap(*bucket) { // append would double it
				*bucket = append(make([]entry, 0, n+n/4+1), *bucket...)
			}
			e.car = car
			*bucket = append(*bucket, e)
		}
		x.mu.Unlock()
	}
	list.entries = nil
}

// remove drops the entries of the given CARs.
func (x *index) remove(cars map[uint32]bool) {
	if len(cars) == 0 {
		return
	}
	for i := range x.buckets {
		x.mu.Lock()
		kept := slices.DeleteFunc(x.buckets[i], func(e entry) bool { return cars[e.car] })
		x.room.Add(int64(len(x.buckets[i]) - len(kept)))
		if len(kept) < cap(kept)*3/4 {
			kept = append([]entry(nil), kept...)
		}
		x.buckets[i] = kept
		x.mu.Unlock()
	}
}

// An entryList collects the entries of one CAR, within the room of an index.
type entryList struct {
	room    *atomic.Int64
	entries []entry
}

func (l *entryList) add(digest uint64, offset, size int64) error {
	if l.room.Add(-1) < 0 {
		l.room.Add(1)
		return errIndexFull
	}
	l.entries = append(l.entries, entry{digest: digest, offset: offset, size: uint32(min(size, maxSection+1))})
	return nil
}

func (l *entryList) clear() {
	l.room.Add(int64(len(l.entries)))
	l.entries = nil
}
