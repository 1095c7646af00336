package testbed

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"math/bits"
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
	"github.com/spaolacci/murmur3"
)

// A Node is the root of a file, directory or symlink.
type Node struct {
	CID   cid.Cid
	Size  int64  // bytes of a file
	TSize uint64 // bytes of all its blocks, as a link to it declares
}

// A Layout shapes the balanced tree of a file.
type Layout struct {
	Chunk       int  // bytes in a leaf; 64 KiB if zero
	Fanout      int  // most links in a node, at least 2; 174 if zero
	ProtoLeaves bool // dag-pb leaves rather than raw ones
	V0          bool // CIDv0 for dag-pb blocks
}

// File adds a file. Its blocks may alias data, which must not change.
func (s *Content) File(data []byte, layout Layout) Node {
	if len(data) == 0 {
		return s.leaf(nil, layout)
	}
	var level []Node
	for chunk := range slices.Chunk(data, cmp.Or(layout.Chunk, 64<<10)) {
		level = append(level, s.leaf(chunk, layout))
	}
	for len(level) > 1 {
		var parents []Node
		for children := range slices.Chunk(level, max(2, cmp.Or(layout.Fanout, 174))) {
			parents = append(parents, s.branch(children, layout))
		}
		level = parents
	}
	return level[0]
}

func (s *Content) leaf(chunk []byte, layout Layout) Node {
	if !layout.ProtoLeaves {
		return Node{CID: s.Put(cid.Raw, chunk), Size: int64(len(chunk)), TSize: uint64(len(chunk))}
	}
	meta := appendNumber(nil, fieldType, typeFile)
	if len(chunk) > 0 {
		meta = appendBytes(meta, fieldData, chunk)
	}
	meta = appendNumber(meta, fieldFileSize, uint64(len(chunk)))
	return layout.finish(s.node(meta, nil), int64(len(chunk)))
}

func (s *Content) branch(children []Node, layout Layout) Node {
	var (
		total int64
		sizes []byte
		links []ProtoLink
	)
	for _, child := range children {
		total += child.Size
		sizes = appendNumber(sizes, fieldBlockSize, uint64(child.Size))
		links = append(links, child.link(""))
	}
	meta := appendNumber(appendNumber(nil, fieldType, typeFile), fieldFileSize, uint64(total))
	return layout.finish(s.node(append(meta, sizes...), links), total)
}

func (l Layout) finish(n Node, size int64) Node {
	n.Size = size
	if l.V0 {
		n.CID = cid.NewCidV0(n.CID.Hash())
	}
	return n
}

// Dir adds a directory of one block.
func (s *Content) Dir(entries map[string]Node) Node {
	var links []ProtoLink
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		links = append(links, entries[name].link(name))
	}
	return s.node(appendNumber(nil, fieldType, typeDirectory), links)
}

// Shard adds a HAMT directory. The fanout is a power of two; Kubo's is 256.
func (s *Content) Shard(entries map[string]Node, fanout int) Node {
	return s.shard(entries, uint64(fanout), 0)
}

func (s *Content) shard(entries map[string]Node, fanout uint64, depth int) Node {
	buckets := map[uint64][]string{}
	for name := range entries {
		i := bucket(name, fanout, depth)
		buckets[i] = append(buckets[i], name)
	}
	var (
		links    []ProtoLink
		occupied big.Int
	)
	for _, i := range slices.Sorted(maps.Keys(buckets)) {
		occupied.SetBit(&occupied, int(i), 1)
		names, prefix := buckets[i], bucketPrefix(i, fanout)
		if len(names) == 1 {
			links = append(links, entries[names[0]].link(prefix+names[0]))
			continue
		}
		below := map[string]Node{}
		for _, name := range names {
			below[name] = entries[name]
		}
		links = append(links, s.shard(below, fanout, depth+1).link(prefix))
	}
	meta := appendBytes(appendNumber(nil, fieldType, typeShard), fieldData, occupied.Bytes())
	meta = appendNumber(meta, fieldHashType, multihash.MURMUR3X64_64)
	return s.node(appendNumber(meta, fieldFanout, fanout), links)
}

// bucket returns the slot of a name in a shard at the given depth.
func bucket(name string, fanout uint64, depth int) uint64 {
	width := bits.TrailingZeros64(fanout)
	hash := murmur3.New64()
	_, _ = hash.Write([]byte(name))
	return hash.Sum64() << (depth * width) >> (64 - width)
}

func bucketPrefix(i, fanout uint64) string {
	return fmt.Sprintf("%0*X", (bits.Len64(fanout-1)+3)/4, i)
}

// Symlink adds a symbolic link.
func (s *Content) Symlink(target string) Node {
	return s.node(appendBytes(appendNumber(nil, fieldType, typeSymlink), fieldData, []byte(target)), nil)
}

// Proto adds a dag-pb block just as it is given, however malformed its UnixFS
// data or the order of its links. Nil data leaves the field out.
func (s *Content) Proto(data []byte, links ...ProtoLink) cid.Cid {
	return s.node(data, links).CID
}

func (s *Content) node(data []byte, links []ProtoLink) Node {
	encoded := encode(data, links)
	n := Node{CID: s.Put(cid.DagProtobuf, encoded), TSize: uint64(len(encoded))}
	for _, link := range links {
		n.TSize += link.TSize
	}
	return n
}

func (n Node) link(name string) ProtoLink {
	return ProtoLink{Name: name, CID: n.CID, TSize: n.TSize}
}
