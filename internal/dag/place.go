package dag

import (
	"iter"
	"slices"
	"strings"

	"github.com/ipfs/go-cid"
)

// HasPath reports whether the block lies below the response's root, in a place
// that a path and a range of bytes can name.
func (w *Want) HasPath() bool {
	if w.visit == nil || w.visit.parent == nil {
		return false
	}
	_, ok := w.visit.rooted()
	return ok
}

// FromRoot restates a selection of the wanted block, or of one above it, so that
// it begins at the response's root. HasPath must be true. The result holds at least
// the wanted block, but no path names a shard, so for one it may be a whole listing.
func (w *Want) FromRoot(sel Selection) Selection {
	v := w.visit
	for v.CID != sel.Root {
		v = v.parent
	}
	rooted, _ := v.rooted()
	switch {
	case !v.Part:
		rooted.Path, rooted.Scope, rooted.Bytes = append(rooted.Path, sel.Path...), sel.Scope, sel.Bytes
	case v.inFile():
		var start int64
		for part := v; part.Part; part = part.parent {
			start += part.offset
		}
		bytes := sel.Bytes
		if sel.Scope != ScopeEntity {
			bytes = Range{0, 0} // its first byte brings the block
		}
		if sel.Scope == ScopeAll {
			bytes.To = v.size - 1
		}
		rooted.Scope, rooted.Bytes = ScopeEntity, Range{start + bytes.From, start + bytes.To}
	default:
		rooted.Scope, rooted.Bytes = ScopeEntity, Whole
	}
	return rooted
}

// rooted selects the first block of the file or directory that v belongs to, by
// its path from the root, and reports whether a URL can hold that path.
func (v *Visit) rooted() (sel Selection, ok bool) {
	for ok = true; v.parent != nil; v = v.parent {
		if v.Part {
			continue
		}
		names := []string{v.Name}
		if v.parent.Node.Kind == Document {
			names = strings.Split(v.Name, "/")
		}
		for _, name := range slices.Backward(names) {
			ok = ok && name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
			sel.Path = append(sel.Path, name)
		}
	}
	slices.Reverse(sel.Path)
	sel.Root, sel.Scope = v.CID, ScopeBlock
	return sel, ok
}

// Below returns what a block's UnixFS node links to, and whether those are the parts
// of a file. Any other block has nothing below it here.
func Below(c cid.Cid, data []byte) (links iter.Seq[cid.Cid], file bool) {
	n := &Node{}
	if c.Type() == cid.DagProtobuf {
		n = decodeProtobuf(c, data)
	}
	return func(yield func(cid.Cid) bool) {
		for i := 0; n.flaw == nil && i < n.NumLinks(); i++ {
			if link, _ := n.link(i); !yield(link.CID) {
				return
			}
		}
	}, n.Kind == File
}
