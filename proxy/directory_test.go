package proxy_test

import (
	"bytes"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

func TestPathsLeadThroughDirectoriesOfBothKinds(t *testing.T) {
	inBothWorlds(t, func(_ *testing.T, w *world) {
		for _, fanout := range []int{8, 256, 1024} {
			files := entries{"site": w.Dir(entries{"index.html": w.text("<p>home")}), "odd": w.Dir(entries{"index.html": w.Dir(nil)})}
			for i := range 40 {
				files[strconv.Itoa(i)] = w.text("file " + strconv.Itoa(i))
			}
			root := ipfs(w.Dir(entries{"d": w.Shard(files, fanout)}))
			for i := range 40 {
				w.get(200, root+"/d/"+strconv.Itoa(i)).is("file " + strconv.Itoa(i))
			}
			w.get(200, root+"/d/").says("42 entries")
			w.get(301, root+"/d/site?a=b").has("Location", root+"/d/site/?a=b")
			w.get(200, root+"/d/site/").is("<p>home").has("Content-Type", "text/html")
			w.get(206, root+"/d/site/", "Range: bytes=3-").is("home")
			w.get(200, root+"/d/odd/").says("Index of")
			w.get(200, root+"//d/./site/../7").is("file 7")
			w.get(404, root+"/d/40").says(`no link named "40"`)
			w.get(404, root+"/d/7/below")
		}
	})
}

func TestListingNeedsNoEntryAndKeepsNamesAsText(t *testing.T) {
	w := newWorld(t)
	absent := text(testbed.NewContent(), "nobody has this")
	w.get(200, ipfs(w.Dir(entries{"gone": absent}))+"/").says(">gone</a>", "1 entry")

	firstLink := regexp.MustCompile(`<tr><td><a href="([^"]*)">[^<]*</a><td><a class`)
	for _, name := range []string{`<img src=x>`, `"><img src=x>`, "javascript:alert(1)", "a#b?c %41&amp;", `\`, "\xff"} {
		path := ipfs(w.Dir(entries{name: w.Dir(entries{name: w.text("text")})})) + "/" + url.PathEscape(name) + "/"
		page := w.get(200, path).has("Content-Type", "text/html; charset=utf-8").Body
		missing := w.get(404, path+url.PathEscape(name)+"2", "Accept: text/html").Body
		link := firstLink.FindSubmatch(page)
		if link == nil || bytes.Contains(page, []byte("<img")) || bytes.Contains(missing, []byte("<img")) {
			t.Fatalf("%q is markup in\n%s\n%s", name, page, missing)
		}
		w.get(200, html.UnescapeString(string(link[1]))).is("text")
	}
}

func TestHugeDirectoryIsListedAndCostsOneBlockALevel(t *testing.T) {
	w := newWorld(t, "CACHE_MEMORY=0", "READAHEAD_MEMORY=4MiB")
	file, files := testbed.Node{CID: cid.MustParse("bafkqaatine")}, entries{}
	for i := range 100_000 {
		files[strconv.Itoa(i)] = file
	}
	root := ipfs(w.Shard(files, 1024))
	for _, name := range []string{"0", "31337", "99999"} {
		w.origin.ResetStats()
		w.get(200, root+"/"+name).is("hi")
		fetched := w.origin.Stats().Requests - w.origin.Stats().CARRequests
		if levels := len(carBlocks(t, w.get(200, root+"/"+name+"?format=car").Body)); fetched > levels || levels > 4 {
			t.Errorf("%s: %d requests for %d levels", name, fetched, levels)
		}
	}

	res, err := (&http.Client{Transport: w.Client.Transport}).Get(w.URL + root + "/")
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if fetched := w.origin.Stats().Requests; fetched > w.Len()/2 {
		t.Errorf("the page began only after %d of %d blocks", fetched, w.Len())
	}
	page, err := io.ReadAll(res.Body)
	if rows := bytes.Count(page, []byte("<tr><td>")); err != nil || rows != len(files) {
		t.Errorf("%d rows, and %v", rows, err)
	}
}
