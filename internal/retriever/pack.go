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
	// A selection of unknown size is read as far as four spans, within these
	// bounds. That fills the round trip that it takes to ask for what lies beyond,
	// which is fetched by spans, over many connections and from all upstreams.
	minReach = 1 << 20
	maxReach = 16 << 20

	// minPathSpan is the least span of a CAR that begins at the response's root. Each
	// repeats the path, and no raw block can take its place.
	minPathSpan = 2 << 20

	// A CAR repeats the node above its blocks, which takes some kilobytes. For
	// fewer than minSpanBlocks, that costs more than the requests that it saves.
	minSpanBlocks = 4

	// minSiblings further entries make it worth asking for their folder.
	minSiblings = 3
	// To save so many requests is worth a span of bytes that are not needed. Spans
	// are large where requests are dear: on a fast link, or under a cap.
	requestsPerSpan = 32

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
	byPath := r.goesByPath(a, f)
	var b *bundle
	if !f.noCAR && len(f.attempts) == 1 {
		if !byPath && r.packNeighbours(a, f) {
			return
		}
		b = packMany(a, f, byPath)
	}
	switch {
	case b == nil && !byPath:
		return
	case b == nil:
		b = &bundle{asks: dag.Selection{Root: f.cid, Scope: dag.ScopeBlock}, size: blockSize(want)}
	}
	a.bundle, b.attempt, s.cost = b, a, int(b.size)
	most := b.size
	if b.folder.Defined() {
		most = b.usedBy(s).reach
	}
	if b.byPath = byPath; byPath {
		b.asks, most = want.FromRoot(b.asks), most+maxReach // which may be a whole listing
	}
	b.car = carOf(b.asks)
	b.car.Limit = most + most/16 + carSlack
	if want.Size > 0 { // otherwise its size is only a bound
		b.debtor, b.owed, b.car.Size = s, b.size, b.size
		s.owed += b.owed
	}
}

// packMany returns a bundle of f's block and others, if the upstream is good for one.
func packMany(a *attempt, f *fetch, byPath bool) *bundle {
	want := f.lead().want
	if want.More == nil && want.Among == nil && !want.File.Defined() {
		return nil
	}
	span := a.slot.Span()
	if byPath {
		span = max(span, minPathSpan)
	}
	if span == 0 {
		return nil
	}
	if b := packSpan(a, f, span); b != nil {
		return b
	}
	// No path names the entries of one shard.
	if among := want.Among; among != nil && (!byPath || want.FromRoot(*among).Scope == among.Scope) {
		if b := packFolder(a, f, span); b != nil {
			return b
		}
	}
	return packSelection(want, span)
}

// isLarge reports whether so many bytes are better fetched by several requests.
func isLarge(size, span int64) bool { return size > max(2*span, minReach) }

// packSpan takes along f's neighbours that nobody has been asked for yet. It
// stops at a gap, which is a block that is cached or under way.
func packSpan(a *attempt, f *fetch, span int64) *bundle {
	s, want := f.lead().session, f.lead().want
	if span < minSpanBlocks*want.Size {
		return nil
	}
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
	return &bundle{
		file: want.File, reach: dag.End, stashes: inner, size: to - from,
		asks: dag.Selection{Root: want.File, Scope: dag.ScopeEntity, Bytes: dag.Range{From: from, To: to - 1}},
	}
}

// packFolder asks again for the folder that f's block is in, if many small entries
// of it are wanted. Its CAR begins with the first entry whatever is cached, so what
// it repeats must be made up for by the bytes that it brings and the requests saved.
func packFolder(a *attempt, f *fetch, span int64) *bundle {
	s, want := f.lead().session, f.lead().want
	if isLarge(want.Size, span) || want.Offset+want.Size > maxReach {
		return nil
	}
	b := &bundle{folder: want.Among.Root, reach: maxReach, stashes: true, size: want.Size, asks: *want.Among}
	end := want.Offset + want.Size
	var siblings []*fetch
	for _, n := range s.behind(f) {
		if !s.holds(n) || n.noCAR || !b.lists(n.lead().want) {
			continue
		}
		next := n.lead().want
		if isLarge(next.Size, span) {
			b.reach = max(end, 1)
			break
		}
		siblings, b.size, end = append(siblings, n), b.size+next.Size, max(end, next.Offset+next.Size)
	}
	worth := b.size + int64(len(siblings))*span/requestsPerSpan
	if repeated := end - b.size; len(siblings) < minSiblings || repeated > worth {
		return nil
	}
	for _, n := range siblings {
		n.attach(a)
	}
	return b
}

// packSelection asks for as much of what lies below a want as is wise.
func packSelection(want *dag.Want, span int64) *bundle {
	sel, size := want.More, want.Size
	switch large := isLarge(size, span); {
	case sel == nil, large && sel.Scope == dag.ScopeAll:
		return nil
	case slices.Contains(sel.Path, "."), slices.Contains(sel.Path, ".."):
		return nil // servers would clean these away
	case large: // an inner node of a file, which may as well bring its first span
		size = span
	}
	b := &bundle{selection: sel, reach: dag.End, stashes: true, asks: *sel}
	if size == 0 {
		if size = min(max(4*span, minReach), maxReach); sel.Scope == dag.ScopeAll {
			size, b.reach = maxReach, maxReach
		}
	}
	if bytes := sel.Bytes; sel.Scope == dag.ScopeEntity {
		switch {
		case bytes.From < -size:
			b.asks.Scope, b.reach = dag.ScopeBlock, 1
		case bytes.From >= 0 && bytes.From < dag.End/2 && (bytes.To < 0 || bytes.To-bytes.From >= size):
			b.asks.Bytes.To, b.reach = bytes.From+size-1, bytes.From+size
		}
	}
	b.size = size
	return b
}

func carOf(sel dag.Selection) upstream.CAR {
	car := upstream.CAR{Root: sel.Root, Path: sel.Path, Scope: string(sel.Scope)}
	if sel.Scope == dag.ScopeEntity {
		car.Bytes = formatRange(sel.Bytes)
	}
	return car
}

func formatRange(r dag.Range) string {
	if r.To == dag.End {
		return strconv.FormatInt(r.From, 10) + ":*"
	}
	return strconv.FormatInt(r.From, 10) + ":" + strconv.FormatInt(r.To, 10)
}
