package retriever

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/upstream"
)

const (
	// A selection of unknown size is read as far as eight spans, within these
	// bounds. That fills the two round trips that it takes to connect and ask for
	// what lies beyond, which is fetched by spans, from all upstreams.
	minReach = 1 << 20
	maxReach = 16 << 20

	// carSlack is what a CAR may hold besides what it was asked for: the path
	// and the inner nodes that lead to it, and a block that overlaps its end.
	carSlack = block.MaxSize + 256<<10

	// unknownCost is the most that one block is taken to weigh. A larger declared
	// size is that of the blocks below it.
	unknownCost = 1 << 20

	stashLife     = 5 * time.Second // from the end of its CAR
	stashOverhead = 256             // bytes for each block
	maxIdle       = 256             // blocks in a row that are of no use
)

// A bundle is the part of an attempt that asks for a CAR. There are two kinds:
// a span of neighbouring blocks that are all wanted already, and a selection,
// whose blocks the walk learns of only as their parents arrive. Those wait in
// the stash, and reach a cache only if the walk does ask for them.
type bundle struct {
	car       *upstream.CAR
	selection *dag.Selection // nil for a span
	reach     int64
	stashes   bool
	stash     map[string]block.Block
	users     map[*Session]struct{} // whose walks count on it
	owed      int64                 // bytes, if its size is known
	brought   int
	idle      int
	hangWatch *time.Timer
}

// Reach implements dag.Bundle.
func (b *bundle) Reach() int64 { return b.reach }

// pack decides whether a is to bring more than f's block, now that its
// upstream is known. It returns about how many bytes it asks for.
func (r *Retriever) pack(a *attempt, f *fetch) int64 {
	hints := f.hints
	if f.noCAR || len(f.attempts) > 1 || hints.More == nil && f.neighbour == nil {
		return min(hints.Size, unknownCost)
	}
	span := a.slot.Span()
	if span == 0 {
		return min(hints.Size, unknownCost)
	}
	if size := packSpan(a, f, span); size > 0 {
		return size
	}
	size := hints.Size
	switch large := size > max(2*span, minReach); {
	case hints.More == nil, large && hints.More.Scope == dag.ScopeAll:
		return min(size, unknownCost)
	case large: // an inner node of a file, which may as well bring its first span
		size = span
	}
	size = packSelection(a, *hints.More, size, span)
	if size > 0 {
		r.bundles[block.Key(a.car.Root)] = a
	}
	return size
}

// packSpan takes along f's neighbours that nobody has been asked for yet. It
// stops at a gap, which is a block that is cached or under way.
func packSpan(a *attempt, f *fetch, span int64) int64 {
	from, to := f.hints.Offset, f.hints.Offset+f.hints.Size
	for n := f.neighbour; n != nil && n.backlogged && !n.noCAR; n = n.neighbour {
		if n.hints.Offset != to || to+n.hints.Size-from > span {
			break
		}
		n.backlogged = false
		n.attach(a)
		to += n.hints.Size
		a.stashes = a.stashes || n.cid.Type() != cid.Raw
	}
	if len(a.riders) == 1 {
		return 0
	}
	a.stashes = a.stashes || f.cid.Type() != cid.Raw // it may be an inner node
	a.reach = dag.End
	a.car = &upstream.CAR{
		Root: f.hints.File, Scope: string(dag.ScopeEntity),
		Bytes: formatRange(dag.Range{From: from, To: to - 1}), Limit: carLimit(to - from),
	}
	return to - from
}

// packSelection asks for as much of sel as is wise. Its size is 0 if unknown.
func packSelection(a *attempt, sel dag.Selection, size, span int64) int64 {
	if slices.ContainsFunc(sel.Path, func(s string) bool { return s == "." || s == ".." }) {
		return 0 // servers would clean these away
	}
	car := &upstream.CAR{Root: sel.Root, Path: sel.Path, Scope: string(sel.Scope)}
	a.reach = dag.End
	if size == 0 {
		size = min(max(8*span, minReach), maxReach)
		if sel.Scope == dag.ScopeAll {
			size, a.reach = maxReach, maxReach
		}
	}
	if bytes := sel.Bytes; sel.Scope == dag.ScopeEntity {
		switch {
		case bytes.From < -size:
			car.Scope, a.reach = string(dag.ScopeBlock), 1
		case bytes.From >= 0 && bytes.From < dag.End/2 && (bytes.To < 0 || bytes.To-bytes.From >= size):
			bytes.To, a.reach = bytes.From+size-1, bytes.From+size
			fallthrough
		default:
			car.Bytes = formatRange(bytes)
		}
	}
	car.Limit = carLimit(size)
	a.car, a.selection, a.stashes = car, &sel, true
	return size
}

func carLimit(size int64) int64 { return size + size/16 + carSlack }

func formatRange(r dag.Range) string {
	if r.To == dag.End {
		return strconv.FormatInt(r.From, 10) + ":*"
	}
	return strconv.FormatInt(r.From, 10) + ":" + strconv.FormatInt(r.To, 10)
}

// bundleFor returns a as a bundle if it brings what w's walk wants below b.
func (a *attempt) bundleFor(w waiter, b block.Block) dag.Bundle {
	switch want := w.want; {
	case !a.stashes:
		return nil
	case want.Via == dag.Bundle(a):
	case a.selection != nil && want.More != nil && a.selection.Equal(*want.More):
	case a.selection == nil && want.File == a.car.Root && int64(len(b.Data())) < want.Size:
	default:
		return nil
	}
	a.usedBy(w.session)
	return a
}

func (a *attempt) usedBy(s *Session) {
	if a.ended && len(a.stash) == 0 {
		return
	}
	if a.users == nil {
		a.users = map[*Session]struct{}{}
	}
	if s.bundles == nil {
		s.bundles = map[*attempt]struct{}{}
	}
	a.users[s], s.bundles[a] = struct{}{}, struct{}{}
}

// Underway implements dag.Source.
func (s *Session) Underway(sel dag.Selection) dag.Bundle {
	s.r.mu.Lock()
	defer s.r.unlock()
	a := s.r.bundles[block.Key(sel.Root)]
	if a == nil || !a.selection.Equal(sel) {
		return nil
	}
	a.usedBy(s)
	return a
}

// ride serves f from a's stash, or has it wait for a, if either is possible.
func (r *Retriever) ride(a *attempt, f *fetch) bool {
	if b, ok := a.stash[f.key]; ok {
		r.unstash(a, b)
		r.deliver(f, b, a)
		return true
	}
	if !a.ended {
		f.attach(a)
	}
	return !a.ended
}

// keep stashes a block that nobody has asked for yet, and reports whether the
// CAR is worth reading on.
func (r *Retriever) keep(a *attempt, b block.Block, now time.Time) bool {
	_, repeated := a.stash[b.Key()]
	if _, cached := r.opts.Memory.Peek(b.Key()); cached || repeated || !a.stashes {
		a.idle++
		return a.idle < maxIdle
	}
	if !r.opts.Budget.Take(int64(len(b.Data()) + stashOverhead)) {
		return false
	}
	if a.stash == nil {
		a.stash = map[string]block.Block{}
	}
	a.stash[b.Key()], a.progress = b, now
	return true
}

func (r *Retriever) unstash(a *attempt, b block.Block) {
	delete(a.stash, b.Key())
	r.opts.Budget.Give(int64(len(b.Data()) + stashOverhead))
}

// release takes a session off a bundle's users.
func (r *Retriever) release(a *attempt, s *Session) {
	delete(a.users, s)
	delete(s.bundles, a)
	if r.abandon(a, false); a.ended && len(a.users) == 0 {
		r.discard(a)
	}
}

// expire arranges for the stash of an attempt that has ended to be let go.
func (r *Retriever) expire(a *attempt) {
	if len(a.stash) == 0 || len(a.users) == 0 {
		r.discard(a)
		return
	}
	time.AfterFunc(stashLife, func() {
		r.mu.Lock()
		defer r.unlock()
		r.discard(a)
	})
}

func (r *Retriever) discard(a *attempt) {
	for _, b := range a.stash {
		r.unstash(a, b)
	}
	for s := range a.users {
		delete(s.bundles, a)
	}
	a.users = nil
	if a.selection != nil && r.bundles[block.Key(a.car.Root)] == a {
		delete(r.bundles, block.Key(a.car.Root))
	}
}

// ridersInOrder returns the riders in the order in which they were wanted.
func (a *attempt) ridersInOrder() []*fetch {
	return slices.SortedFunc(maps.Values(a.riders), func(f, g *fetch) int { return cmp.Compare(f.serial, g.serial) })
}
