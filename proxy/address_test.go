package proxy_test

import (
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

func TestAPathThatCanMeanOneThingIsRedirected(t *testing.T) {
	w := newWorld(t)
	id := w.text("text").CID.String()
	for _, prefix := range []string{
		"/ipfs/ipfs/", "/ipns/ipfs/", "/ipfs//", "//ipfs/", "/", "/ipfs/ipfs://", "/ipfs/ipfs:/", "/ipfs/ipfs%3A%2F%2F",
		"/ipfs/https://example.com/ipfs/",
	} {
		w.get(301, prefix+id+"/a%3Fb%2525/?c=d").has("Location", "/ipfs/"+id+"/a%3Fb%2525/?c=d")
	}
	w.get(301, "/ipfs/"+id+"%20").has("Location", "/ipfs/"+id)
	w.get(301, "/ipfs/ipns/example.com").has("Location", "/ipns/example.com")
	w.get(400, "/ipfs/ipfs/nonsense")
	w.get(404, "//example.com/a")
	w.get(414, strings.Repeat("/ipfs", 2000)+"/"+id)
}

func TestAnUnknownFormatIsIgnored(t *testing.T) {
	w := newWorld(t)
	path := ipfs(w.text("text"))
	w.get(200, path+"?format=webp&w=640").is("text").has("Content-Type", "text/plain; charset=utf-8")
	w.get(200, path+"?format=webp", "Accept: application/vnd.ipld.raw").has("Content-Location", path+"?format=raw")
	w.get(200, path+"?format=webp&format=raw").has("Content-Type", "application/vnd.ipld.raw")
}

func TestRedirectsAreReadAsEditorsSaveThem(t *testing.T) {
	w := newWorld(t, "SUBDOMAIN_HOSTS=example.com")
	for _, rules := range []string{"\ufeff/a /b\r\n", "\xff\xfe/\x00a\x00 \x00/\x00b\x00\r\x00\n\x00"} {
		site := w.Dir(entries{"_redirects": w.text(rules)})
		w.get(301, "/a", "Host: "+site.CID.String()+".ipfs.example.com").has("Location", "/b")
	}
}

func TestARedirectUnderANameLastsNoLongerThanTheName(t *testing.T) {
	content := testbed.NewContent()
	site := content.Dir(entries{"folder": content.Dir(nil), "_redirects": text(content, "/old /new 301")})
	w := startWorld(t, content, testbed.OriginOptions{}, "DNSLINK_MAP=example.com:"+ipfs(site))
	for _, path := range []string{"/folder", "/old"} {
		if got := w.get(301, path, "Host: example.com").Header.Get("Cache-Control"); !strings.HasPrefix(got, "public, max-age=") || got == immutable {
			t.Errorf("%s: Cache-Control is %q", path, got)
		}
	}
}
