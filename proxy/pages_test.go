package proxy_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

const browser = "Accept: text/html"

// link returns where the first link with a label leads.
func (a answer) link(label string) string {
	a.t.Helper()
	match := regexp.MustCompile(`<a [^>]*?href="([^"]*)"[^>]*>` + label + `</a>`).FindSubmatch(a.Body)
	if match == nil {
		a.t.Fatalf("%s: no link %q in\n%s", a.path, label, a.Body)
	}
	return html.UnescapeString(string(match[1]))
}

func (a answer) isSavedAs(name string) {
	a.t.Helper()
	if _, params, _ := mime.ParseMediaType(a.Header.Get("Content-Disposition")); params["filename"] != name {
		a.t.Errorf("%s is saved as %q, want %q", a.path, params["filename"], name)
	}
}

func TestFrontPageOpensWhatPeoplePaste(t *testing.T) {
	const (
		v1  = "bafybeiczsscdsbs7ffqz55asqdf3smv6klcw3gofszvwlyarci47bgf354"
		v0  = "QmUNLLsPACCz1vLxQVkXqqLX5R1X345qqfHbsf67hvA3Nn"
		key = "k51qzi5uqu5dlvj2baxnqndepeb86cbk3ng7n3i46uzyxzyqj2xjonzllnv0v8"
	)
	w := newWorld(t)
	w.get(200, "/").says("/ipfs/<cid>")
	w.get(200, "/", browser).says(`<form action="/ipfs/">`, `name="uri"`)
	for location, forms := range map[string][]string{
		"/ipfs/" + v1 + "/ipns/a%20b": {
			v1 + "/ipns/a b", " ipfs://" + v1 + "/ipns/a%20b\n", "<IPFS://" + v1 + "/ipns/a b>", `"ipfs/` + v1 + `/ipns/a b"`,
			"ipfs://ipfs/" + v1 + "/ipns/a b", "ipfs:" + v1 + "/ipns/a b", "dweb:/ipfs/" + v1 + "/ipns/a b", "/ipfs/" + v1 + "/ipns/a b",
			"https://gateway.ipfs.example/ipfs/" + v1 + "/ipns/a%20b", "example.com/my/ipfs/" + v1 + "/ipns/a b", "localhost:8080/ipfs/" + v1 + "/ipns/a b",
			"http://[::1]:8080/ipfs/" + v1 + "/ipns/a b", "https://" + v1 + ".ipfs.example.com/ipns/a%20b", v1 + ".ipfs.localhost:8080/ipns/a b",
		},
		"/ipfs/" + v0:  {v0, "https://ipfs.example/ipfs/" + v0},
		"/ipns/" + key: {key, "ipns://" + key, "https://" + key + ".ipns.example.com"},
		"/ipns/my-site.example.org/": {
			"my-site.example.org/", "IPNS://my-site.example.org/", "https://my--site-example-org.ipns.example.com/", "http://example.com/ipns/my-site.example.org/",
		},
		"/ipfs/bafkqaaa/100%25?x=%00#/a%20b": {"ipfs://bafkqaaa/100%?x=\x00#/a b", "https://example.com/ipfs/bafkqaaa/100%25?x=%00#/a%20b"},
	} {
		for _, typed := range forms {
			w.get(301, "/ipfs/?uri="+url.QueryEscape(typed)).has("Location", location)
		}
	}
	for _, typed := range []string{"//example.com", "https://example.com", "javascript:alert(1)", v1[:50], `x"><img>`} {
		w.get(400, "/ipfs/?uri="+url.QueryEscape(typed), browser).says(`name="uri" value="` + html.EscapeString(typed) + `"`)
	}
}

func TestErrorPagesSayWhichMistakeItIsAndLeadOn(t *testing.T) {
	w := newWorld(t, "SUBDOMAIN_HOSTS=example.com")
	site := w.Dir(entries{"a b": w.Shard(entries{"c": w.text("text")}, 8)})
	root, subdomain := ipfs(site), "Host: "+site.CID.String()+".ipfs.example.com"
	for _, c := range []struct {
		answer           answer
		title, label, to string
	}{
		{w.get(400, root[:40], browser), "not a valid address", "Front page", "/"},
		{w.get(400, "/", browser, "Host: bafy.ipfs.example.com"), "not a valid address", "Front page", "//example.com/"},
		{w.get(404, ipfs(text(testbed.NewContent(), "absent")), browser), "content was not found", "Front page", "/"},
		{w.get(404, "/ipns/k51qzi5uqu5dlvj2baxnqndepeb86cbk3ng7n3i46uzyxzyqj2xjonzllnv0v8", browser), "name leads nowhere", "Front page", "/"},
		{w.get(501, "/ipfs/"+w.Put(cid.GitRaw, []byte("blob")).String(), browser), "cannot be shown", "Download the block", "?format=raw"},
		{w.get(404, root+"/x/y", browser), "no such name", "Go to the top folder", root + "/"},
		{w.get(404, root+"/a%20b/C/d/e", browser), "no such name", "Go to a b", root + "/a%20b/"},
		{w.get(404, "/a%20b/C", browser, subdomain), "no such name", "Go to a b", "/a%20b/"},
	} {
		if got := c.answer.says(c.title).link(c.label); got != c.to {
			t.Errorf("%s: %q leads to %s, want %s", c.answer.path, c.label, got, c.to)
		}
	}
}

func TestListingsLinksSaveThingsUnderTheirNames(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"photos", "a b%.txt", "a%20b+c&d=e.txt", "źł 100%.txt", "%C5%BA.txt", "%25C5%25BA"} {
		path := ipfs(w.Dir(entries{name: w.Dir(entries{name: w.text("text")})})) + "/" + url.PathEscape(name) + "/"
		page := w.get(200, path)
		w.get(200, page.link(`baf\w+…\w+`)).is("text").isSavedAs(name)
		w.get(200, path+page.link("TAR")).isSavedAs(name + ".tar")
		w.get(200, path+page.link("CAR")).isSavedAs(name + ".car")
	}
}

func TestListingAsJSON(t *testing.T) {
	w := newWorld(t)
	files := entries{}
	for _, name := range []string{"index.html", `"a" b?`, "é\n", "\xff", "Also"} {
		files[name] = w.text(name)
	}
	list := func(path string) (names []string) {
		var listing struct {
			CID     string
			Entries []struct {
				Name, CID, URL string
				Size           int
			}
		}
		if err := json.Unmarshal(w.get(200, path, "Accept: application/json").has("Content-Type", "application/json").Body, &listing); err != nil {
			t.Fatal(err)
		}
		for _, entry := range listing.Entries {
			name := string(w.get(200, entry.URL).Body)
			if entry.Name != strings.ToValidUTF8(name, "\uFFFD") || entry.CID != files[name].CID.String() || entry.Size < len(name) {
				t.Errorf("%q is listed as %+v", name, entry)
			}
			names = append(names, name)
		}
		return names
	}
	for _, dir := range []testbed.Node{w.Dir(files), w.Shard(files, 8)} {
		all, found, none := list(ipfs(dir)+"?listing=json"), list(ipfs(dir)+"/?listing=json&find=aL"), list(ipfs(dir)+"?listing=json&find=z")
		if len(all) != len(files) || !slices.Equal(found, []string{"Also"}) || none != nil {
			t.Errorf("all %q, found %q, none %q", all, found, none)
		}
		w.get(406, ipfs(dir)+"/Also?listing=json").says("not a directory")
		w.get(200, ipfs(dir)+"/?listing=other").is("index.html")
	}
}

// folderWithoutItsLastShard is long enough for its listing to have begun by then.
func (w *world) folderWithoutItsLastShard() string {
	files := entries{}
	for i := range 600 {
		files[fmt.Sprint("file ", i)] = testbed.Node{CID: cid.MustParse("bafkqaatine")}
	}
	whole := testbed.NewContent()
	dir := whole.Shard(files, 8)
	blocks := carBlocks(w.t, startWorld(w.t, whole, testbed.OriginOptions{}).get(200, ipfs(dir)+"?format=car").Body)
	for _, c := range blocks[:len(blocks)-1] {
		data, _ := whole.Block(c)
		w.Put(c.Type(), data)
	}
	return ipfs(dir) + "/"
}

func TestListingThatLosesAShardSaysSoAndBreaksOff(t *testing.T) {
	w := newWorld(t)
	path := w.folderWithoutItsLastShard()
	page, data := w.Get(path), w.Get(path+"?listing=json")
	if !errors.Is(page.Err, io.ErrUnexpectedEOF) || !strings.Contains(string(page.Body), "could not be read") {
		t.Errorf("the page got %v", page)
	}
	if !errors.Is(data.Err, io.ErrUnexpectedEOF) || json.Valid(data.Body) {
		t.Errorf("the JSON got %v", data)
	}
}

func TestDocumentPageShowsEveryKindOfValue(t *testing.T) {
	w := newWorld(t)
	pre, tags := regexp.MustCompile(`(?s)<pre>(.*)</pre>`), regexp.MustCompile(`<[^>]*>|\s`)
	shown := func(codec uint64, data string) string {
		page := w.get(200, "/ipfs/"+w.Put(codec, []byte(data)).String(), browser)
		return html.UnescapeString(tags.ReplaceAllString(string(pre.FindSubmatch(page.Body)[1]), ""))
	}
	const all = `{"<b>":["</pre>&amp;\"\n",-1,1.5,2.0,1e+100,true,null,[],{}],"b":{"/":{"bytes":"AAE"}},"c":{"/":"bafkqaaa"}}`
	if got := shown(cid.DagJSON, all); got != all {
		t.Errorf("got %s", got)
	}
	const extremes = "\x82\x1b\xff\xff\xff\xff\xff\xff\xff\xff\x3b\x7f\xff\xff\xff\xff\xff\xff\xff"
	if got := shown(cid.DagCBOR, extremes); got != "[18446744073709551615,-9223372036854775808]" {
		t.Errorf("got %s", got)
	}
	page := w.get(200, "/ipfs/"+w.Put(cid.DagJSON, []byte(`"`+strings.Repeat("<", 600_000)+`"`)).String(), browser)
	if len(page.says("too large to show").Body) > 2<<20+1<<10 {
		t.Errorf("a page of %d bytes", len(page.Body))
	}
}

func TestDocumentsLinksCanBeFollowedOnEveryKindOfHost(t *testing.T) {
	content := testbed.NewContent()
	file := text(content, "text").CID.String()
	document := content.Put(cid.DagJSON, []byte(`{"a b":[0,{"/":"`+file+`"}]}`)).String()
	w := startWorld(t, content, testbed.OriginOptions{}, "SUBDOMAIN_HOSTS=example.com", "DNSLINK_MAP=example.org:/ipfs/"+document)
	for want, page := range map[string]answer{
		"/ipfs/" + file:              w.get(200, "/ipfs/"+document, browser),
		"//example.com/ipfs/" + file: w.get(200, "/", browser, "Host: "+document+".ipfs.example.com"),
		"/a%20b/1":                   w.get(200, "/", browser, "Host: example.org"),
	} {
		if got := page.link(file); got != want {
			t.Errorf("the link leads to %s, want %s", got, want)
		}
	}
	w.ask(http.MethodGet, 200, "/a%20b/1", "Host: example.org").is("text")
}
