package retriever

import (
	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/cache"
	"github.com/sluice-gateway/sluice/internal/dag"
)

// A parent is a block that a walk has asked for, and whose links may lead into
// a stash.
type parent struct {
	cid   cid.Cid
	block block.Block
}

// salvage caches what a stash holds below its parents, so that a slow reader does
// not have it fetched again. What is linked from nowhere is padding, and is lost.
//
// The entries of a folder have not passed the lists yet. They are kept only for a
// reader who is still there, and only in memory.
func (r *Retriever) salvage(b *bundle) {
	type pending struct {
		parent
		checked bool
	}
	var todo []pending
	for _, p := range b.parents {
		todo = append(todo, pending{p, true})
	}
	for len(todo) > 0 && len(b.stash) > 0 {
		p := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		links, file := dag.Below(p.cid, p.block.Data())
		checked := p.checked && file
		for c := range links {
			got, ok := b.stash[block.Key(c)]
			switch {
			case ok && checked:
				r.keep(got, b.attempt.upstream)
			case ok && len(b.users) > 0:
				r.opts.Caches.Put(got, cache.InMemory)
			default:
				continue
			}
			r.unstash(b, got)
			todo = append(todo, pending{parent{c, got}, checked})
		}
	}
}
