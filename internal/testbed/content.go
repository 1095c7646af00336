package testbed

import (
	"encoding/binary"
	"math/rand/v2"
	"sync"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

// Content is a set of blocks, safe for concurrent use. Its builders give the
// CIDs that Kubo gives for the same layout.
type Content struct {
	mu     sync.RWMutex
	blocks map[string][]byte // by multihash
}

// NewContent returns an empty set.
func NewContent() *Content {
	return &Content{blocks: map[string][]byte{}}
}

// Put adds a block and returns its CIDv1. It keeps data, which must not change.
func (s *Content) Put(codec uint64, data []byte) cid.Cid {
	hash, err := multihash.Sum(data, multihash.SHA2_256, -1)
	if err != nil {
		panic(err) // sha2-256 is always linked in
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocks[string(hash)] = data
	return cid.NewCidV1(codec, hash)
}

// Block returns the block with the multihash of c, or the bytes inline in c.
func (s *Content) Block(c cid.Cid) ([]byte, bool) {
	if data, ok := inline(c); ok {
		return data, true
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	data, ok := s.blocks[string(c.Hash())]
	return data, ok
}

// Delete removes one block, and leaves its children.
func (s *Content) Delete(c cid.Cid) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.blocks, string(c.Hash()))
}

// Len returns the number of blocks.
func (s *Content) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.blocks)
}

// Leaves returns the blocks at or under c that have no links, in file order.
// A missing block counts as one.
func (s *Content) Leaves(c cid.Cid) []cid.Cid {
	data, _ := s.Block(c)
	links := decode(c, data).links
	if len(links) == 0 {
		return []cid.Cid{c}
	}
	var leaves []cid.Cid
	for _, link := range links {
		leaves = append(leaves, s.Leaves(link.CID)...)
	}
	return leaves
}

func inline(c cid.Cid) ([]byte, bool) {
	hash, err := multihash.Decode(c.Hash())
	if err != nil || hash.Code != multihash.IDENTITY {
		return nil, false
	}
	return hash.Digest, true
}

// Random returns n bytes that depend only on the seed.
func Random(seed uint64, n int) []byte {
	source := rand.NewPCG(seed, 0)
	data := make([]byte, n+8)
	for i := 0; i < n; i += 8 {
		binary.LittleEndian.PutUint64(data[i:], source.Uint64())
	}
	return data[:n:n]
}
