package proxy_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// tower stacks levels of sixteen links to the level below.
func tower(base testbed.Node, levels int, level func([]testbed.Node) testbed.Node) testbed.Node {
	for range levels {
		base = level(slices.Repeat([]testbed.Node{base}, 16))
	}
	return base
}

func (w *world) fileLevel(parts []testbed.Node) testbed.Node { return w.fileOf("", parts...) }

// namedLevel returns a level whose links are named 0 to F.
func (w *world) namedLevel(data []byte) func([]testbed.Node) testbed.Node {
	return func(below []testbed.Node) testbed.Node {
		var links []testbed.ProtoLink
		for i, n := range below {
			links = append(links, testbed.ProtoLink{Name: fmt.Sprintf("%X", i), CID: n.CID})
		}
		return testbed.Node{CID: w.Proto(data, links...)}
	}
}

func TestLinkBombsEndWithAnError(t *testing.T) {
	w := newWorld(t)
	empty := tower(w.text(""), 12, w.fileLevel)
	w.get(500, ipfs(empty)).says("link bomb")
	w.fails(500, ipfs(tower(w.text("x"), 12, w.fileLevel)), "link bomb")

	folders := tower(w.text("x"), 12, w.namedLevel(directoryData))
	w.fails(500, ipfs(folders)+"?format=tar", "link bomb")
	w.fails(500, ipfs(folders)+"?format=car&car-dups=y", "link bomb")
	if blocks := carBlocks(t, w.get(200, ipfs(folders)+"?format=car").Body); len(blocks) != 13 {
		t.Errorf("%d blocks without duplicates", len(blocks))
	}

	shards := tower(w.Shard(entries{"a": w.text("x")}, 16), 12, w.namedLevel([]byte{0x08, 0x05, 0x28, 0x22, 0x30, 16}))
	w.get(500, ipfs(shards)+"/").says("link bomb")

	liar := w.text("x")
	liar.Size = 1000
	w.fails(500, ipfs(tower(liar, 12, w.fileLevel))+"?format=car&car-dups=y", "link bomb")
}

func TestFileThatRepeatsItselfIsNoBomb(t *testing.T) {
	w := newWorld(t)
	chunk := string(testbed.Random(6, 64))
	vast := tower(w.text(chunk), 12, w.fileLevel)
	w.get(206, ipfs(vast), "Range: bytes=-64").is(chunk)
	if blocks := carBlocks(t, w.get(200, ipfs(vast)+"?format=car&entity-bytes=1:-2").Body); len(blocks) != 13 {
		t.Errorf("%d blocks in a range without duplicates", len(blocks))
	}
	if res := w.get(200, ipfs(tower(w.text(chunk), 4, w.fileLevel))); len(res.Body) != 4<<20 {
		t.Errorf("got %v", res.Response)
	}
}

func TestOverDeepDAGIsRefused(t *testing.T) {
	w := newWorld(t)
	file, dir := w.text("x"), w.text("x")
	for range 520 {
		file, dir = w.fileOf("", file), w.Dir(entries{"d": dir})
	}
	w.get(500, ipfs(file)).says("links deep")
	w.fails(500, ipfs(dir)+"?format=car", "links deep")
	w.fails(500, ipfs(dir)+"?format=tar", "links deep")
}

func TestLyingSizesAndMalformedBlocksGetAClearError(t *testing.T) {
	inBothWorlds(t, func(_ *testing.T, w *world) {
		leaf := w.text("four")
		declared := func(size int64) testbed.Node { return testbed.Node{CID: leaf.CID, Size: size} }
		for reason, c := range map[string]cid.Cid{
			"but its parent declares 3":      w.fileOf("", declared(3)).CID,
			"but its parent declares 999999": w.fileOf("", declared(999999)).CID,
			"but its parent declares 0":      w.fileOf("", leaf, declared(0)).CID,
			"impossible size":                w.fileOf("", declared(1<<62), declared(1<<62)).CID,
			"not the kind of block":          w.fileOf("", w.Dir(nil)).CID,
			"parts add up to 0":              w.Proto([]byte{0x08, 0x02, 0x18, 9}),
			"1 links but 0 block sizes":      w.Proto([]byte{0x08, 0x02}, testbed.ProtoLink{CID: leaf.CID}),
			"fanout of 7":                    w.Proto([]byte{0x08, 0x05, 0x28, 0x22, 0x30, 7}),
			"is not dag-pb":                  w.Put(cid.DagProtobuf, []byte("junk")),
		} {
			w.get(500, "/ipfs/"+c.String()).says(reason)
			w.get(500, "/ipfs/"+c.String()+"?format=tar").says(reason)
			w.get(200, "/ipfs/"+c.String()+"?format=raw")
		}
		// The fault shows only after all the declared bytes.
		w.fails(500, ipfs(w.fileOf("", w.File(testbed.Random(7, 1<<17), testbed.Layout{}), declared(0))), "declares 0")
	})
}
