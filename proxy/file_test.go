package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

func TestFilesComeBackInEveryLayout(t *testing.T) {
	inBothWorlds(t, func(_ *testing.T, w *world) {
		for i, layout := range []testbed.Layout{{Chunk: 1000}, {Chunk: 1000, Fanout: 2}, {Chunk: 1000, Fanout: 3, ProtoLeaves: true, V0: true}} {
			for _, size := range []int{0, 1, 1000, 1001, 20_500} {
				data := testbed.Random(uint64(i+size), size)
				file := w.File(data, layout)
				w.get(200, ipfs(file)).is(string(data)).has("Content-Length", strconv.Itoa(size)).
					has("Etag", `"`+file.CID.String()+`"`).has("Cache-Control", immutable).has("Vary", "Accept").has("X-Ipfs-Path", ipfs(file))
				block, _ := w.Block(file.CID)
				w.get(200, ipfs(file)+"?format=raw").is(string(block)).has("Content-Type", "application/vnd.ipld.raw")
			}
		}
	})
}

func TestUnusualButLegalFilesAreRead(t *testing.T) {
	inBothWorlds(t, func(_ *testing.T, w *world) {
		inline := testbed.Node{CID: cid.MustParse("bafkqaatine"), Size: 2}
		file := w.fileOf("own ", w.text(""), w.fileOf("inner ", inline), w.text(" end"), w.fileOf(""))
		w.get(200, ipfs(file)).is("own inner hi end")
		w.get(206, ipfs(file), "Range: bytes=2-10").is("n inner h")
		w.get(200, ipfs(w.Symlink("../target"))).is("../target").has("Content-Type", "inode/symlink")
	})
}

func TestRangeFetchesOnlyItsBlocks(t *testing.T) {
	inBothWorlds(t, func(t *testing.T, w *world) {
		data := testbed.Random(1, 64_000)
		file := w.File(data, testbed.Layout{Chunk: 1000, Fanout: 4})
		w.get(206, ipfs(file), "Range: bytes=30500-32000").is(string(data[30500:32001])).has("Content-Range", "bytes 30500-32000/64000")
		w.get(206, ipfs(file), "Range: bytes=-10").is(string(data[63990:]))
		for i, leaf := range w.Leaves(file.CID) {
			if fetched, needed := w.origin.Served(leaf) > 0, i >= 30 && i <= 32 || i == 63; fetched != needed {
				t.Errorf("leaf %d: fetched is %v", i, fetched)
			}
		}
	})
}

func TestEdgesOfRanges(t *testing.T) {
	w := newWorld(t)
	file := w.File([]byte("0123456789"), testbed.Layout{Chunk: 3})
	for spec, body := range map[string]string{
		"0-0": "0", "9-": "9", "7-99": "789", "-3": "789", "-99": "0123456789", "8-99999999999999999999": "89", "50-60, 2-3": "23",
	} {
		w.get(206, ipfs(file), "Range: bytes="+spec).is(body)
	}
	for _, spec := range []string{"10-", "-0", "99999999999999999999-"} {
		w.get(416, ipfs(file), "Range: bytes="+spec).has("Content-Range", "bytes */10")
	}
	for _, ignored := range []string{"bytes=5-2", "bytes=a-b", "lines=1-2", "bytes=", "bytes=0-,0-", "bytes=" + strings.Repeat("0-0,", 17)} {
		w.get(200, ipfs(file), "Range: "+ignored).is("0123456789")
	}
	w.get(200, ipfs(w.text("")), "Range: bytes=0-").is("")
	w.get(206, ipfs(file), "Range: bytes=1-2", `If-Range: "`+file.CID.String()+`"`).is("12")
	for _, stale := range []string{`"other"`, `W/"` + file.CID.String() + `"`, "Mon, 02 Jan 2006 15:04:05 GMT"} {
		w.get(200, ipfs(file), "Range: bytes=1-2", "If-Range: "+stale).is("0123456789")
	}
}

func TestSeveralRangesAreMultipart(t *testing.T) {
	w := newWorld(t)
	res := w.get(206, ipfs(w.File([]byte("0123456789"), testbed.Layout{Chunk: 3})), "Range: bytes=-2,1-4")
	_, params, _ := mime.ParseMediaType(res.Header.Get("Content-Type"))
	parts, got := multipart.NewReader(bytes.NewReader(res.Body), params["boundary"]), ""
	for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
		body, _ := io.ReadAll(part)
		got += fmt.Sprintf("%s=%s;", part.Header.Get("Content-Range"), body)
	}
	if got != "bytes 8-9/10=89;bytes 1-4/10=1234;" {
		t.Errorf("got %s", got)
	}
}

func TestConditionalRequests(t *testing.T) {
	w := newWorld(t)
	dir := ipfs(w.Dir(entries{"f": w.text("text")}))
	seen := map[string]bool{}
	for _, path := range []string{dir + "/", dir + "/f", dir + "/f?format=raw", dir + "?format=tar", dir + "?format=car", dir + "?format=car&dag-scope=block"} {
		etag := w.get(200, path).Header.Get("Etag")
		if seen[etag] {
			t.Errorf("%s shares its ETag %s", path, etag)
		}
		seen[etag] = true
		for _, condition := range []string{etag, "*", `"a", W/` + strings.TrimPrefix(etag, "W/")} {
			w.get(304, path, "If-None-Match: "+condition).is("").has("Etag", etag).has("Vary", "Accept")
		}
		w.get(200, path, `If-None-Match: "other"`)
		w.get(412, path, `If-Match: "other"`)
	}
	w.get(404, dir+"/absent", "If-None-Match: *")

	const date, earlier = "Thu, 01 Jan 1970 00:01:40 GMT", "Thu, 01 Jan 1970 00:01:39 GMT"
	dated := "/ipfs/" + w.Proto([]byte{0x08, 0x02, 0x12, 2, 'h', 'i', 0x42, 2, 0x08, 100}).String()
	w.get(200, dated, "If-Modified-Since: "+earlier).has("Last-Modified", date)
	w.get(304, dated, "If-Modified-Since: "+date)
	startWorld(t, w.Content, testbed.OriginOptions{}, "DNSLINK_MAP=example.com:"+dated).get(200, "/ipns/example.com", "If-Modified-Since: "+date).has("Last-Modified", "")
	w.get(200, dated, "If-Modified-Since: "+date, `If-None-Match: "other"`)
	w.get(412, dated, "If-Unmodified-Since: "+earlier)
	w.get(206, dated, "If-Range: "+date, "Range: bytes=1-").is("i")
}

func TestContentTypeComesFromTheNameOrTheBytes(t *testing.T) {
	w := newWorld(t)
	page := w.File([]byte("<!DOCTYPE html><html>"+strings.Repeat("text ", 2000)), testbed.Layout{Chunk: 8})
	for name, want := range map[string]string{
		"a.mjs": "text/javascript; charset=utf-8", "a.WASM": "application/wasm", "a.svg": "image/svg+xml",
		"a.txt": "text/plain; charset=utf-8", "bare": "text/html", "a.unheardof": "text/html",
	} {
		path := ipfs(w.Dir(entries{name: page})) + "/" + name
		w.get(200, path).has("Content-Type", want)
		w.ask(http.MethodHead, 200, path).has("Content-Type", want).has("Content-Length", "10021")
	}
	w.get(200, ipfs(page)+"?filename=a.css").has("Content-Type", "text/css; charset=utf-8")
}

func TestFileNamesStayTextInHeaders(t *testing.T) {
	w := newWorld(t)
	file := w.text("text")
	for _, name := range []string{"plain.txt", "żółć 1.txt", `a"; b\c`, "a\r\nSet-Cookie: b", "50%25 +&?#", "nul\x00"} {
		path := ipfs(w.Dir(entries{name: file})) + "/" + url.PathEscape(name)
		for _, target := range []string{path + "?download=true", ipfs(file) + "?download=true&filename=" + url.QueryEscape(name)} {
			res := w.get(200, target).is("text").has("Set-Cookie", "")
			kind, params, err := mime.ParseMediaType(res.Header.Get("Content-Disposition"))
			if err != nil || kind != "attachment" || params["filename"] != name {
				t.Errorf("%q: got %s %q, %v", name, kind, params, err)
			}
		}
	}
	long := w.get(200, ipfs(file)+"?filename="+strings.Repeat("a", 300)+".txt").Header.Get("Content-Disposition")
	if !strings.HasSuffix(long, "''"+strings.Repeat("a", 251)+".txt") {
		t.Errorf("a long name is cut to %s", long)
	}
	dir := w.Dir(entries{"ż": file})
	w.get(200, ipfs(dir)+"/ż").has("X-Ipfs-Path", "").has("Ipfs-Uri", "ipfs://"+dir.CID.String()+"/%C5%BC").
		has("X-Ipfs-Roots", dir.CID.String()+","+file.CID.String()).has("Content-Disposition", "")
}

func TestHeadersFitTheDefaultBufferOfNginx(t *testing.T) {
	w := newWorld(t)
	node, path := w.text("text"), ""
	for range 40 {
		node, path = w.Dir(entries{"a-name-of-some-thirty-letters": node}), path+"/a-name-of-some-thirty-letters"
		var header strings.Builder
		_ = w.get(200, ipfs(node)+path+"?filename="+strings.Repeat("%20", 255), "Accept: application/vnd.ipld.raw").Header.Write(&header)
		if header.Len() > 4000 {
			t.Fatalf("%d bytes of headers for %s", header.Len(), path)
		}
	}
}

func TestHeadWalksNothingNeedless(t *testing.T) {
	inBothWorlds(t, func(t *testing.T, w *world) {
		file := w.File(testbed.Random(2, 80_000), testbed.Layout{Chunk: 4096})
		dir := ipfs(w.Dir(entries{"a.mp4": file}))
		for _, path := range []string{"/", "/a.mp4", "?format=car", "?format=tar", "/a.mp4?format=car", "/a.mp4?format=raw"} {
			w.ask(http.MethodHead, 200, dir+path)
		}
		w.get(304, ipfs(file), "If-None-Match: *")
		leaves := w.Leaves(file.CID)
		if w.origin.Served(leaves[0]) > 0 {
			t.Error("a leaf was fetched with no type to guess")
		}
		w.ask(http.MethodHead, 200, ipfs(file)).has("Content-Length", "80000")
		for i, leaf := range leaves[1:] {
			if w.origin.Served(leaf) > 0 {
				t.Errorf("leaf %d was fetched", i+1)
			}
		}
	})
}
