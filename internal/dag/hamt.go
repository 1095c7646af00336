package dag

import (
	"fmt"
	"iter"
	"math/bits"
	"strings"

	"github.com/ipfs/go-cid"
	unixfs "github.com/ipfs/go-unixfsnode/data"
	"github.com/multiformats/go-multihash"
	"github.com/spaolacci/murmur3"
)

// In a shard, each link's name starts with its bucket in hexadecimal. A link
// with no more to its name leads to another shard.

const maxFanout = 1024

func (n *Node) readShard(c cid.Cid, fs unixfs.UnixFSData) error {
	if !fs.HashType.Exists() || fs.HashType.Must().Int() != multihash.MURMUR3X64_64 {
		return malformed(c, "is a HAMT with an unknown hash")
	}
	var fanout int64
	if fs.Fanout.Exists() {
		fanout = fs.Fanout.Must().Int()
	}
	if fanout < 8 || fanout > maxFanout || fanout&(fanout-1) != 0 {
		return malformed(c, "is a HAMT with a fanout of %d", fanout)
	}
	n.fanout = int(fanout)
	for _, link := range n.Links {
		if len(link.Name) < n.prefixLength() {
			return malformed(c, "is a HAMT with a link that names no bucket")
		}
	}
	return nil
}

func (n *Node) prefixLength() int { return (bits.Len(uint(n.fanout-1)) + 3) / 4 }

// entryName returns the name of the directory entry that a link is, or false
// if the link leads to more of the same node: another shard, or file bytes.
func (n *Node) entryName(link Link) (string, bool) {
	switch {
	case n.Kind == Shard && n.flaw == nil:
		name := link.Name[n.prefixLength():]
		return name, name != ""
	case n.Kind == File:
		return "", false
	}
	return link.Name, true
}

// Entries returns the directory entries in this one block.
func (n *Node) Entries() iter.Seq[Link] {
	return func(yield func(Link) bool) {
		for _, link := range n.Links {
			if name, ok := n.entryName(link); ok {
				if link.Name = name; !yield(link) {
					return
				}
			}
		}
	}
}

// bucket returns the link of the bucket that name falls in, given how many
// bits of its hash the shards above have used, and how many are used with it.
func (n *Node) bucket(name string, used int) (link Link, nowUsed int, ok bool) {
	width := bits.TrailingZeros(uint(n.fanout))
	if used+width > 64 {
		return Link{}, 0, false
	}
	index := murmur3.Sum64([]byte(name)) << used >> (64 - width)
	prefix := fmt.Sprintf("%0*X", n.prefixLength(), index)
	for _, link := range n.Links {
		if strings.HasPrefix(link.Name, prefix) {
			return link, used + width, true
		}
	}
	return Link{}, 0, false
}
