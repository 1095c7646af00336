package retriever

import (
	"slices"
	"strconv"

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
)

// blockSize returns what a want's own block weighs, or 0 if that is unknown. A
// larger declared size than a block can have is that of the blocks below it.
func blockSize(want *dag.Want) int64 {
	if want.Size > block.MaxSize {
		return 0
	}
	return want.Size
}

// pack decides whether a is to bring more than f's block, now that its
// upstream is known, and charges f's lead for what it asks.
func (r *Retriever) pack(a *attempt, f *fetch) {
	s, want := f.lead().session, f.lead().want
	s.cost = int(blockSize(want))
	if f.noCAR || len(f.attempts) > 1 || want.More == nil && !want.File.Defined() {
		return
	}
	span := a.slot.Span()
	if span == 0 {
		return
	}
	b := packSpan(a, f, span)
	if b == nil {
		if b = packSelection(want, span); b == nil {
			return
		}
		r.bundles.Store(b.selection.Root, b)
	}
	a.bundle, b.attempt, s.cost = b, a, int(b.car.Size)
	b.car.Limit = b.car.Size + b.car.Size/16 + carSlack
	if want.Size > 0 {
		b.debtor, b.owed = s, b.car.Size
		s.owed += b.owed
	} else {
		b.car.Size = 0 // it was only a bound
	}
}

// packSpan takes along f's neighbours that nobody has been asked for yet. It
// stops at a gap, which is a block that is cached or under way.
func packSpan(a *attempt, f *fetch, span int64) *bundle {
	s, want := f.lead().session, f.lead().want
	from, to := want.Offset, want.Offset+want.Size
	inner := f.cid.Type() != cid.Raw // whether it may bring blocks below those wanted
	for _, n := range s.behind(f) {
		if !want.File.Defined() || !s.holds(n) || n.noCAR {
			break
		}
		next := n.lead().want
		if next.File != want.File || next.Offset != to || to+next.Size-from > span {
			break
		}
		n.attach(a)
		to, inner = to+next.Size, inner || n.cid.Type() != cid.Raw
	}
	if len(a.fetches) == 1 {
		return nil
	}
	return &bundle{reach: dag.End, stashes: inner, car: upstream.CAR{
		Root: want.File, Scope: string(dag.ScopeEntity), Bytes: formatRange(dag.Range{From: from, To: to - 1}), Size: to - from,
	}}
}

// packSelection asks for as much of what lies below a want as is wise.
func packSelection(want *dag.Want, span int64) *bundle {
	sel, size := want.More, want.Size
	switch large := size > max(2*span, minReach); {
	case sel == nil, large && sel.Scope == dag.ScopeAll:
		return nil
	case slices.Contains(sel.Path, "."), slices.Contains(sel.Path, ".."):
		return nil // servers would clean these away
	case large: // an inner node of a file, which may as well bring its first span
		size = span
	}
	b := &bundle{selection: sel, reach: dag.End, stashes: true}
	b.car = upstream.CAR{Root: sel.Root, Path: sel.Path, Scope: string(sel.Scope)}
	if size == 0 {
		if size = min(max(8*span, minReach), maxReach); sel.Scope == dag.ScopeAll {
			size, b.reach = maxReach, maxReach
		}
	}
	if bytes := sel.Bytes; sel.Scope == dag.ScopeEntity {
		switch {
		case bytes.From < -size:
			b.car.Scope, b.reach = string(dag.ScopeBlock), 1
		case bytes.From >= 0 && bytes.From < dag.End/2 && (bytes.To < 0 || bytes.To-bytes.From >= size):
			bytes.To, b.reach = bytes.From+size-1, bytes.From+size
			fallthrough
		default:
			b.car.Bytes = formatRange(bytes)
		}
	}
	b.car.Size = size
	return b
}

func formatRange(r dag.Range) string {
	if r.To == dag.End {
		return strconv.FormatInt(r.From, 10) + ":*"
	}
	return strconv.FormatInt(r.From, 10) + ":" + strconv.FormatInt(r.To, 10)
}
