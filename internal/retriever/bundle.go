package retriever

import (
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/upstream"
)

const (
	stashLife     = 5 * time.Second // from the end of its CAR
	stashOverhead = 256             // bytes for each block
	// A CAR is read no further after carSlack bytes in a row that are of no use. A
	// block counts as at least minUseless.
	minUseless = carSlack / 256
)

// A bundle is the CAR that an attempt asks for. There are three kinds: a span of
// a file's blocks that are all wanted already; a selection, whose blocks the walk
// learns of only as their parents arrive; and a folder, of which the walk has the
// first block and wants many entries. Blocks wait in the stash until the walk asks
// for them, and reach a cache only if it does or if what it asked for links to them.
type bundle struct {
	attempt   *attempt
	asks      dag.Selection
	size      int64 // of what it is asked for, or a bound on that
	car       upstream.CAR
	byPath    bool           // car begins at the response's root
	file      cid.Cid        // of a span
	selection *dag.Selection // of a selection
	folder    cid.Cid        // of a folder
	reach     int64
	stashes   bool
	stash     map[string]block.Block
	users     map[*Session]struct{} // whose walks count on it
	parents   []parent
	offers    []*offer
	forsaken  map[string]bool // keys of blocks whose fetches ended while they waited for it
	useless   int             // bytes in a row

	// neighbours, if set, are what a store of files is asked for in place of a CAR.
	// All are wanted already.
	neighbours []cid.Cid

	debtor *Session // whose backlog waits for it, if its size is known
	owed   int64    // bytes
}

// Reach implements dag.Bundle.
func (b *bundle) Reach() int64 { return b.reach }

// paid notes that up to n of the bytes that b owes are no longer awaited.
func (b *bundle) paid(n int64) {
	if b != nil && b.owed > 0 {
		n = min(n, b.owed)
		b.owed -= n
		b.debtor.owed -= n
		b.debtor.pump()
	}
}

// isLeaf reports whether a block is raw, or holds all that its place in a file declares.
func isLeaf(want *dag.Want, got block.Block) bool {
	return want.CID.Type() == cid.Raw || want.File.Defined() && want.Size > 0 && int64(len(got.Data())) >= want.Size
}

// lists reports whether b is a folder that reaches as far as the wanted entry.
func (b *bundle) lists(want *dag.Want) bool {
	return want.Among != nil && want.Among.Root == b.folder && want.Offset+want.Size <= b.reach
}

// bringing returns the bundle that should be bringing a wanted block, or nil.
func (s *Session) bringing(want *dag.Want) *bundle {
	if via, ok := want.Via.(*bundle); ok || len(s.bundles) == 0 {
		return via
	}
	// A walk forgets the bundle of a node that it gives up while its window is narrow.
	key := block.Key(want.CID)
	for b := range s.bundles {
		if _, stashed := b.stash[key]; stashed || b.lists(want) {
			return b
		}
	}
	return nil
}

func (b *bundle) forsake(key string) {
	if b == nil {
		return
	}
	if b.forsaken == nil {
		b.forsaken = map[string]bool{}
	}
	b.forsaken[key] = true
}

func (b *bundle) usedBy(s *Session) *bundle {
	if b.attempt.state != settled || len(b.stash) > 0 {
		if b.users == nil {
			b.users = map[*Session]struct{}{}
		}
		b.users[s], s.bundles[b] = struct{}{}, struct{}{}
	}
	return b
}

// ride serves f from b's stash, or has it wait for b, if either is possible.
func (r *Retriever) ride(b *bundle, f *fetch) bool {
	if got, ok := b.stash[f.key]; ok {
		r.unstash(b, got)
		r.deliverFetched(f, got, b.attempt.upstream, b)
		return true
	}
	if b.attempt.state == settled {
		return false
	}
	if f.attach(b.attempt); f.awaited() {
		r.advance(f)
	}
	return true
}

// stash keeps a block that nobody has asked for yet, and reports whether the CAR
// is worth reading on.
func (r *Retriever) stash(b *bundle, got block.Block, now time.Time) bool {
	_, repeated := b.stash[got.Key()]
	if b.folder.Defined() && len(b.parents) == 0 && got.Key() == block.Key(b.folder) {
		b.parents = []parent{{b.folder, got}}
	}
	if _, cached := r.opts.Caches.Peek(got.Key()); cached || repeated || !b.stashes {
		if (b.byPath || b.folder.Defined()) && len(b.attempt.fetches) > 0 { // it is known to begin before what is wanted
			b.attempt.Progress = now
			return true
		}
		b.useless += max(len(got.Data()), minUseless)
		return b.useless < carSlack
	}
	if !r.opts.Budget.Take(int64(len(got.Data()) + stashOverhead)) {
		return false
	}
	if b.stash == nil {
		b.stash = map[string]block.Block{}
	}
	b.stash[got.Key()], b.attempt.Progress = got, now
	return true
}

func (r *Retriever) unstash(b *bundle, got block.Block) {
	delete(b.stash, got.Key())
	r.opts.Budget.Give(int64(len(got.Data()) + stashOverhead))
}

// release takes a session off a bundle's users.
func (r *Retriever) release(b *bundle, s *Session) {
	delete(b.users, s)
	delete(s.bundles, b)
	if r.abandon(b.attempt); b.attempt.state == settled && len(b.users) == 0 {
		r.discard(b)
	}
}

// finish is told that b's CAR has ended, and arranges for its stash to be let go.
func (r *Retriever) finish(b *bundle) {
	if b.paid(b.owed); len(b.stash) == 0 || len(b.users) == 0 {
		r.discard(b)
	} else {
		r.after(stashLife, func() { r.discard(b) })
	}
}

func (r *Retriever) discard(b *bundle) {
	r.salvage(b)
	for _, got := range b.stash {
		r.unstash(b, got)
	}
	for s := range b.users {
		delete(s.bundles, b)
	}
	for _, o := range b.offers {
		r.offers.CompareAndDelete(o.Root, o)
	}
	b.users, b.parents, b.offers = nil, nil, nil
}
