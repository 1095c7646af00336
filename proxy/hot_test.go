package proxy

import (
	"strconv"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/testbed"
)

func TestRecipesAreBoundedInBytes(t *testing.T) {
	table := hotTable{capacity: hotCapacity(128 << 20)}
	header, parts := string(make([]byte, 4<<10)), make([]part, maxRecipeParts)
	for i := range 8000 {
		table.put(strconv.Itoa(i%6000), &recipe{own: header, parts: parts})
	}
	var bytes int64
	for key, r := range table.recipes {
		bytes += r.footprint(key)
	}
	if bytes != table.bytes || bytes > table.capacity || bytes < table.capacity/2 {
		t.Errorf("%d recipes take %d bytes, and count for %d", len(table.recipes), bytes, table.bytes)
	}
}

func TestARecipeNeedsNoMoreMemoryThanOneBlock(t *testing.T) {
	data := make([]byte, block.MaxSize/2)
	b, err := block.New(testbed.NewContent().Put(cid.Raw, data), data)
	if err != nil {
		t.Fatal(err)
	}
	p := piece{bytes: data[:64], from: b}
	if r := new(recipe).add(p).add(p); r == nil || r.add(p) != nil {
		t.Error("want a recipe of two halves of the largest block, and none of three")
	}
}

func TestAFileNeverGetsTheGuessOfAnotherInItsSlot(t *testing.T) {
	var g guesses
	other := &guess{cid.NewCidV1(cid.Raw, []byte{0, 0}), "image/png"}
	for i := range g {
		g[i].Store(other)
	}
	data := []byte(`{"a":1}`)
	file := testbed.NewContent().Put(cid.Raw, data)
	if first, again := g.of(file, data, 7), g.of(file, nil, 7); first != "application/json" || again != first {
		t.Errorf("got %s, and then %s", first, again)
	}
}
