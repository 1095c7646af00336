package dag

import (
	"fmt"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// A Plan says which links a walk follows. Files, ranges, listings, CARs and
// TARs differ in nothing else.
type Plan struct {
	Scope Scope
	Bytes Range // for ScopeEntity
	// UnixFS makes it an error to meet anything but well-formed UnixFS.
	UnixFS bool
	// Once leaves out a block that has been visited before.
	Once bool
}

// A Visit is a block in its place in the DAG.
type Visit struct {
	CID   cid.Cid
	Block block.Block
	Node  *Node
	// Name is that of the directory entry that this block begins.
	Name string
	// Part is set for a block that continues its parent's file or directory.
	Part bool

	parent   *Visit
	depth    int
	size     int64 // as the link to it declares
	offset   int64 // among its parent's bytes
	from, to int64 // the wanted bytes of a file, counted within this block

	// The links that the plan follows, and the visits made for them so far.
	follow []branch
	below  []*Visit
	next   int

	via   Bundle // brings this block and those below it, up to reach
	reach int64

	want     *Want // while it is being fetched
	err      error
	charged  int64 // against the budget
	distance int64 // from the reader, when it was last looked at
	dropped  bool
}

// A branch is a link to follow, and where it lies among its parent's bytes.
type branch struct {
	link   int
	offset int64
}

// Bytes returns what this block itself holds of the wanted bytes of a file.
func (v *Visit) Bytes() []byte {
	if v.Node.Kind != File {
		return nil
	}
	to := min(max(v.to, 0), int64(len(v.Node.Data)))
	return v.Node.Data[min(max(v.from, 0), to):to]
}

// PathFrom returns the names of the entries that lead from top down to v.
func (v *Visit) PathFrom(top *Visit) []string {
	if v == top {
		return nil
	}
	if v.Part {
		return v.parent.PathFrom(top)
	}
	return append(v.parent.PathFrom(top), v.Name)
}

// child returns the visit for one of v's links, with what it inherits from v.
func (v *Visit) child(link Link, offset int64) *Visit {
	name, entry := v.Node.entryName(link)
	c := &Visit{
		CID: link.CID, Name: name, Part: !entry,
		parent: v, depth: v.depth + 1, size: link.Size, offset: offset, to: End,
	}
	if v.Node.Kind == File {
		c.from, c.to = v.from-offset, v.to-offset
	}
	if v.via != nil && offset < v.reach {
		c.via, c.reach = v.via, v.reach-offset
	}
	return c
}

// whole reports whether all the bytes below v are wanted.
func (v *Visit) whole() bool { return v.from <= 0 && v.to >= v.size }

func (v *Visit) inFile() bool { return v.Part && v.parent.Node.Kind == File }

// expand checks v's block against its place, and chooses the links to follow.
func (p Plan) expand(v *Visit) error {
	if p.Scope == ScopeBlock {
		return nil
	}
	if err := p.check(v); err != nil {
		return err
	}
	n := v.Node
	if n.Kind == Document && p.Scope == ScopeAll {
		if err := n.readLinks(v.CID); err != nil {
			return err
		}
	}
	var offset int64
	if n.Kind == File {
		offset = int64(len(n.Data))
	}
	v.follow = nil
	for i, link := range n.Links {
		if p.follows(v, link, offset) {
			v.follow = append(v.follow, branch{i, offset})
		}
		if n.Kind == File || p.Scope == ScopeAll {
			offset += min(link.Size, End/2-offset)
		}
	}
	v.below, v.next = make([]*Visit, len(v.follow)), 0
	return nil
}

func (p Plan) follows(v *Visit, link Link, offset int64) bool {
	n := v.Node
	switch {
	case p.Scope == ScopeAll:
		return !p.UnixFS || n.Kind != Symlink
	case n.Kind == File && link.Size == 0: // followed to see that it is empty
		return v.from <= offset && offset <= v.to
	case n.Kind == File:
		return max(v.from, offset) < min(v.to, offset+link.Size)
	case n.Kind == Shard:
		_, entry := n.entryName(link)
		return !entry
	}
	return false
}

func (p Plan) check(v *Visit) error {
	n := v.Node
	if !p.UnixFS && p.Scope == ScopeAll && n.Kind != Opaque {
		return nil // links are all that matters
	}
	switch {
	case n.flaw != nil:
		return n.flaw
	case !p.UnixFS && p.Scope == ScopeAll:
	case v.Part && n.Kind != v.parent.Node.Kind:
		return malformed(v.CID, "is not the kind of block that its parent needs")
	case v.inFile() && n.Size != v.size:
		return malformed(v.CID, "holds %d bytes, but its parent declares %d", n.Size, v.size)
	case p.UnixFS && (n.Kind == Opaque || n.Kind == Document):
		return fmt.Errorf("%w: %s is not a UnixFS file, directory or symlink", ErrUnsupported, v.CID)
	}
	return nil
}
