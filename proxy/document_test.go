package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/dag"
)

func TestDocumentsAreServedAsTheyAreAndFollowedByLinks(t *testing.T) {
	w := newWorld(t)
	file := w.text("text")
	inner := w.Put(cid.DagCBOR, slices.Concat([]byte{0xa1, 0x61, 'f', 0xd8, 42, 0x58, 37, 0}, file.CID.Bytes()))
	source := `{"list":[{"/":"` + inner.String() + `"}],"value":"<img>"}`
	outer := w.Put(cid.DagJSON, []byte(source))
	root := "/ipfs/" + outer.String()

	w.get(200, root).is(source).has("Content-Type", "application/vnd.ipld.dag-json")
	w.get(200, root, "Accept: application/json").is(source).has("Content-Type", "application/json")
	w.get(200, root, "Accept: text/html").says("&lt;img&gt;").has("Content-Type", "text/html; charset=utf-8")
	w.get(406, root+"?format=dag-cbor").says("converts nothing")
	w.get(406, root+"?format=tar")
	w.get(200, root+"/list/0").has("Content-Type", "application/vnd.ipld.dag-cbor")
	w.get(200, root+"/list/0", "Accept: application/json, */*").has("Content-Type", "application/vnd.ipld.dag-cbor")
	w.get(200, root+"/list/0/f").is("text")
	w.get(404, root+"/list/1")
	w.get(501, root+"/value")
	if got := carBlocks(t, w.get(200, root+"?format=car").Body); !slices.Equal(got, []cid.Cid{outer, inner, file.CID}) {
		t.Errorf("the CAR holds %v", got)
	}

	w.get(200, "/ipfs/"+w.Put(dag.CodecJSON, []byte("[1]")).String(), "Accept: text/html").is("[1]").has("Content-Type", "application/json")
	w.get(200, ipfs(file), "Accept: application/json").is("text")
	w.get(501, "/ipfs/"+w.Put(cid.GitRaw, []byte("blob")).String()).says("?format=raw")
}

func TestDeeplyNestedDocumentsAreRefused(t *testing.T) {
	w := newWorld(t)
	for codec, data := range map[uint64]string{
		cid.DagJSON: strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000),
		cid.DagCBOR: strings.Repeat("\x81", 200_000) + "\x00",
	} {
		root := "/ipfs/" + w.Put(codec, []byte(data)).String()
		w.get(500, root+"/0").says("cannot be decoded")
		w.get(500, root+"?format=car")
		w.get(500, root, "Accept: text/html")
		w.get(200, root).is(data)
	}
}
