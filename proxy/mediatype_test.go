package proxy_test

import (
	"mime"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

func TestANamelessFileHasOneTypeWhateverItsSizeAndLayout(t *testing.T) {
	w := newWorld(t)
	for _, kind := range []struct{ want, head, repeated, tail string }{
		{"application/json", `{"name":"`, "a", `"}`},
		{"application/json", `[`, "true,\n", `0]`},
		{"text/csv", "a,b,c\n", "10,20,30\n", ""},
		{"text/plain; charset=utf-8", "[x] ", "żółć ", ""},
		{"text/xml", `<?xml version="1.0" encoding="ISO-8859-1"?><a>`, "\xe9", "</a>"},
		{"image/png", "\x89PNG\r\n\x1a\n", "\x00", ""},
	} {
		for _, size := range []int{100, 3100, 4090, 20_000} {
			for _, chunk := range []int{1000, 1 << 18} {
				data := kind.head + strings.Repeat(kind.repeated, size/len(kind.repeated)) + kind.tail
				path := ipfs(w.File([]byte(data), testbed.Layout{Chunk: chunk}))
				w.ask(http.MethodHead, 200, path).has("Content-Type", kind.want)
				w.get(200, path).is(data).has("Content-Type", kind.want)
				for _, span := range []string{"0-1", "50-60", "-1"} {
					w.get(206, path, "Range: bytes="+span).has("Content-Type", kind.want)
				}
				w.get(206, path, "Range: bytes=1-2,5-6").says("Content-Type: " + kind.want + "\r\n")
			}
		}
	}
}

func TestTheStartOfJSONIsEnough(t *testing.T) {
	w := newWorld(t)
	data := []byte(`{"name":"` + strings.Repeat("a", 20_000) + `"}`)
	w.get(206, ipfs(w.File(data, testbed.Layout{Chunk: 1000})), "Range: bytes=0-1").has("Content-Type", "application/json")
	w.get(200, ipfs(w.File(data, testbed.Layout{Chunk: 50}))).has("Content-Type", "application/json")
}

func TestARangeNeedsNoFirstBlockForItsType(t *testing.T) {
	w := newWorld(t)
	lost := text(testbed.NewContent(), "<html>")
	w.get(206, ipfs(w.fileOf("", lost, w.text("<html>rest"))), "Range: bytes=6-").is("<html>rest").has("Content-Type", "application/octet-stream")
}

func TestNoCharsetContradictsTheFile(t *testing.T) {
	w := newWorld(t)
	for _, c := range []struct{ name, data, want string }{
		{"a.xml", `<?xml version="1.0" encoding="ISO-8859-1"?><a/>`, "text/xml"},
		{"a.css", `@charset "iso-8859-15"; a {}`, "text/css"},
		{"a.css", `@charset "UTF-8"; a {}`, "text/css; charset=utf-8"},
		{"a.csv", "name\ncaf\xe9", "text/csv"},
		{"a.txt", "\xff\xfea\x00", "text/plain; charset=utf-16"},
		{"a.txt", "a" + strings.Repeat("€", 5000), "text/plain; charset=utf-8"},
		{"a.txt", "", "text/plain; charset=utf-8"},
		{"late", strings.Repeat("a ", 1000) + "caf\xe9", "text/plain"},
	} {
		for _, chunk := range []int{3000, 1 << 18} {
			path := ipfs(w.Dir(entries{c.name: w.File([]byte(c.data), testbed.Layout{Chunk: chunk})})) + "/" + c.name
			w.get(200, path).has("Content-Type", c.want)
			w.ask(http.MethodHead, 200, path).has("Content-Type", c.want)
		}
	}
}

func TestTypesDoNotDependOnTheMachine(t *testing.T) {
	if err := mime.AddExtensionType(".local", "application/x-local"); err != nil {
		t.Fatal(err)
	}
	w := newWorld(t)
	path := ipfs(w.text("\x00\x01")) + "?filename=a."
	for extension, want := range map[string]string{
		"local": "application/octet-stream", "ts": "video/mp2t", "m4s": "video/iso.segment", "MKV": "video/x-matroska",
		"wav": "audio/wav", "rss": "application/rss+xml", "epub": "application/epub+zip",
	} {
		w.get(200, path+extension).has("Content-Type", want)
	}
}
