package testbed

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAgreesWithKubo(t *testing.T) {
	Program(t, "ipfs")
	kubo, err := StartKubo(t.TempDir())
	must(t, err)
	defer kubo.Close()
	t.Run("CIDs", func(t *testing.T) { testCIDs(t, kubo) })
	t.Run("CARs", func(t *testing.T) { testCARs(t, kubo) })
}

func testCIDs(t *testing.T, kubo *Kubo) {
	content, dir := NewContent(), t.TempDir()
	add := func(got Node, flags, name string) {
		t.Helper()
		args := append(strings.Fields("add -Qr --chunker=size-100 --max-file-links=3 "+flags), filepath.Join(dir, name))
		want, err := kubo.Run(args...)
		must(t, err)
		if got.CID.String() != want {
			t.Errorf("%q with %s is %s, and %s to Kubo", name, flags, got.CID, want)
		}
	}
	layout := Layout{Chunk: 100, Fanout: 3}
	entries := map[string]Node{"link": content.Symlink("f1")}
	must(t, os.Symlink("f1", filepath.Join(dir, "link")))
	for i := range 40 {
		name, data := fmt.Sprint("f", i), Random(1, i*50)
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		entries[name] = content.File(data, layout)
	}
	add(content.Dir(entries), "--cid-version=1", "")
	add(content.Shard(entries, 8), "--cid-version=1 --max-directory-links=2 --max-hamt-fanout=8", "")
	add(content.Shard(entries, 256), "--cid-version=1 --max-directory-links=2", "")
	layout.ProtoLeaves, layout.V0 = true, true
	add(content.File(nil, layout), "--cid-version=0", "f0")
	add(content.File(Random(1, 950), layout), "--cid-version=0", "f19")
}

func testCARs(t *testing.T, kubo *Kubo) {
	content := NewContent()
	layout := Layout{Chunk: 100, Fanout: 3}
	many := map[string]Node{}
	for i := range 60 {
		many[fmt.Sprint("f", i)] = content.File(Random(uint64(i), 150), layout)
	}
	root := content.Dir(map[string]Node{
		"file":  content.File(Random(99, 2050), layout),
		"zeros": content.File(make([]byte, 1000), layout),
		"many":  content.Shard(many, 8),
	})
	must(t, kubo.Import(content, root.CID))
	origin := StartOrigin(content, OriginOptions{CAR: true})
	defer origin.Close()
	for _, query := range []string{
		"?", "?dag-scope=entity", "/file?dag-scope=block", "/file?dag-scope=entity",
		"/file?dag-scope=entity&entity-bytes=250:1199", "/file?dag-scope=entity&entity-bytes=-300:*",
		"/file?dag-scope=entity&entity-bytes=900:-500", "/zeros?", "/zeros?car-dups=y",
		"/many?dag-scope=entity", "/many?dag-scope=block", "/many/f7?", "/many/f33?dag-scope=block",
	} {
		path := fmt.Sprintf("/ipfs/%s%s&format=car", root.CID, query)
		got, want := fetch(t, http.MethodGet, origin.URL+path), fetch(t, http.MethodGet, kubo.URL+path)
		if got.status != want.status || !bytes.Equal(got.body, want.body) {
			t.Errorf("%s: %d with %d bytes; Kubo gives %d with %d", query, got.status, len(got.body), want.status, len(want.body))
		}
		if got, want := got.header.Get("Content-Type"), want.header.Get("Content-Type"); got != want {
			t.Errorf("%s: type %q; Kubo gives %q", query, got, want)
		}
	}
}
