package dag

import (
	"math"
	"time"

	"github.com/ipfs/go-cid"
	unixfs "github.com/ipfs/go-unixfsnode/data"
	dagpb "github.com/ipld/go-codec-dagpb"
	cidlink "github.com/ipld/go-ipld-prime/linking/cid"
)

// A Kind is what a block stands for.
type Kind int

// The kinds of node.
const (
	Opaque    Kind = iota // nothing that is understood here
	File                  // a UnixFS file or a part of one, or a raw block
	Directory             // a UnixFS directory in one block
	Shard                 // a block of a UnixFS directory that is a HAMT
	Symlink
	Document // JSON, CBOR, DAG-JSON or DAG-CBOR
)

// A Link points from one block to another.
type Link struct {
	CID  cid.Cid
	Name string
	// Size is only declared: the bytes of a part of a file, and otherwise those
	// of all the blocks below the link. It is 0 if unknown.
	Size int64
}

// A Node is a decoded block.
type Node struct {
	Kind Kind
	// Data is a file's bytes before those of its links, or a symlink's target.
	Data []byte
	// Size is a file's length.
	Size    int64
	Links   []Link
	Mode    int64 // permission bits, or 0
	ModTime time.Time

	fanout int   // of a Shard
	flaw   error // why it cannot be read as what it claims to be
}

// IsDirectory reports whether the node is a directory of either kind.
func (n *Node) IsDirectory() bool { return n.Kind == Directory || n.Kind == Shard }

// Flaw returns why the node cannot be read as its Kind, or nil. A flawed node
// is still a block, and what links it has can be followed.
func (n *Node) Flaw() error { return n.flaw }

func decode(c cid.Cid, data []byte) *Node {
	switch c.Type() {
	case cid.Raw:
		return &Node{Kind: File, Data: data, Size: int64(len(data))}
	case cid.DagProtobuf:
		return decodeProtobuf(c, data)
	}
	if _, ok := documentCodecs[c.Type()]; ok {
		return &Node{Kind: Document, Data: data} // parsed only when it has to be
	}
	return &Node{}
}

func decodeProtobuf(c cid.Cid, data []byte) *Node {
	builder := dagpb.Type.PBNode.NewBuilder()
	if err := dagpb.DecodeBytes(builder, data); err != nil {
		return &Node{flaw: malformed(c, "is not dag-pb: %v", err)}
	}
	pb := builder.Build().(dagpb.PBNode)
	if pb.Links.Length() > maxLinks {
		return &Node{flaw: malformed(c, "has more than %d links", maxLinks)}
	}
	n := &Node{Links: make([]Link, 0, pb.Links.Length())}
	for links := pb.Links.Iterator(); !links.Done(); {
		_, l := links.Next()
		link := Link{CID: l.Hash.Link().(cidlink.Link).Cid}
		if l.Name.Exists() {
			link.Name = l.Name.Must().String()
		}
		if l.Tsize.Exists() {
			link.Size = max(l.Tsize.Must().Int(), 0)
		}
		n.Links = append(n.Links, link)
	}
	if pb.Data.Exists() {
		if fs, err := unixfs.DecodeUnixFSData(pb.Data.Must().Bytes()); err == nil {
			n.readUnixFS(c, fs)
		}
	}
	return n
}

func (n *Node) readUnixFS(c cid.Cid, fs unixfs.UnixFSData) {
	if fs.Data.Exists() {
		n.Data = fs.Data.Must().Bytes()
	}
	if fs.Mode.Exists() {
		n.Mode = fs.Mode.Must().Int() & 0o777
	}
	if fs.Mtime.Exists() {
		n.ModTime = time.Unix(fs.Mtime.Must().Seconds.Int(), 0)
	}
	switch fs.DataType.Int() {
	case unixfs.Data_File, unixfs.Data_Raw:
		n.Kind, n.flaw = File, n.readSizes(c, fs)
	case unixfs.Data_Directory:
		n.Kind = Directory
	case unixfs.Data_HAMTShard:
		n.Kind, n.flaw = Shard, n.readShard(c, fs)
	case unixfs.Data_Symlink:
		n.Kind = Symlink
	}
}

// readSizes gives each link the number of file bytes below it. Each is checked
// against the block that it points to when the walk gets there.
func (n *Node) readSizes(c cid.Cid, fs unixfs.UnixFSData) error {
	if sizes := int(fs.BlockSizes.Length()); sizes != len(n.Links) {
		return malformed(c, "has %d links but %d block sizes", len(n.Links), sizes)
	}
	n.Size = int64(len(n.Data))
	for sizes := fs.BlockSizes.Iterator(); !sizes.Done(); {
		i, size := sizes.Next()
		if size.Int() < 0 || size.Int() > math.MaxInt64/2-n.Size {
			return malformed(c, "declares an impossible size")
		}
		n.Links[i].Size = size.Int()
		n.Size += size.Int()
	}
	if fs.FileSize.Exists() && fs.FileSize.Must().Int() != n.Size {
		return malformed(c, "declares %d bytes, but its parts add up to %d", fs.FileSize.Must().Int(), n.Size)
	}
	return nil
}
