package proxy_test

import (
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// visitor uses the pages in a frame of a phone's size, and notes what it sees.
const visitor = `<!DOCTYPE html><pre></pre><iframe width="360" height="800"></iframe><script type="module">
const [folder, broken, record, busy] = %q.split(" ");
const frame = document.querySelector("iframe"), note = (...seen) => document.querySelector("pre").append(seen.join(" ") + "\n");
const $ = (selector) => frame.contentDocument.querySelector(selector);
const visible = (selector) => [...frame.contentDocument.querySelectorAll(selector)].filter((e) => e.checkVisibility());
const names = () => visible("tbody td:first-child").map((cell) => cell.textContent).join();
async function until(done) {
	for (let i = 0; i < 400 && !done(); i++) await new Promise((resolve) => setTimeout(resolve, 200));
}

frame.src = "/";
await until(() => $("input"));
$("input").value = "https://example.com" + folder + "#top";
$("button").click();
await until(() => $("#count") && !$(".guess"));
note("pasted:", frame.contentWindow.location.hash, names());
note("folders:", visible("tr:has(.folder) td:first-child").map((cell) => cell.textContent));
note("fits:", $("html").scrollWidth <= 360, "up:", $(".up a").offsetHeight >= 44, "notices:", visible("#partial").length);
$("th button").click();
note("reversed:", names());
$("input").value = "F";
$("input").dispatchEvent(new Event("input"));
note("filtered:", names(), $("output").value);
$("form button").click();
await until(() => $("#count") && $("input").defaultValue);
note("searched:", names(), $("#count").textContent);

frame.src = broken;
await until(() => $("#lost"));
note("broken:", visible("#lost b, #partial").map((e) => e.textContent), $("#lost").getBoundingClientRect().top < 800);

frame.src = record;
await until(() => $("pre a"));
$("pre a").click();
await until(() => $("#count"));
note("followed:", names());

frame.src = busy + "?a=b#far";
await until(() => $("#far") && frame.contentWindow.scrollY > 0);
note("retried:", frame.contentWindow.location.search, $(":target")?.id, frame.contentWindow.scrollY > 1000);
</script>`

const visitorsNotes = `pasted: #top f2.txt,f10.txt,Makefile,three.js,z
folders: three.js,z
fits: true up: true notices: 0
reversed: z,three.js,Makefile,f10.txt,f2.txt
filtered: Makefile,f10.txt,f2.txt 3 found
searched: f2.txt,f10.txt,Makefile 3 entries
broken: This list is not complete. true
followed: f2.txt,f10.txt,Makefile,three.js,z
retried: ?a=b far true
`

func TestPagesWorkInChromium(t *testing.T) {
	testbed.Program(t, "chromium")
	t.Parallel()
	w := newWorld(t)
	folder := w.Shard(entries{
		"f10.txt": w.text("10"), "f2.txt": w.fileOf("2"), "Makefile": w.fileOf("all:"), "three.js": w.Dir(nil), "z": w.Dir(nil),
	}, 8)
	busy := ipfs(w.text(`<!DOCTYPE html><p style="height:3000px"><p id="far">far`))
	page := fmt.Sprintf(visitor, strings.Join([]string{
		ipfs(w.Dir(entries{"in": folder})) + "/in", w.folderWithoutItsLastShard(),
		"/ipfs/" + w.Put(cid.DagJSON, []byte(`[{"/":"`+folder.CID.String()+`"}]`)).String(), busy,
	}, " "))
	start := ipfs(w.text(page))

	// One origin for all, at which a busy gateway answers the first two requests for one page.
	paused := startWorld(t, testbed.NewContent(), always(testbed.Pause))
	var tries atomic.Int32
	front := httptest.NewServer(&httputil.ReverseProxy{
		FlushInterval: -1, Transport: w.Client.Transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			to, _ := url.Parse(w.URL)
			if r.In.Method == http.MethodGet && r.In.URL.Path == busy && tries.Add(1) <= 2 {
				to, _ = url.Parse(paused.URL)
			}
			r.SetURL(to)
		},
	})
	defer front.Close()

	dom, err := testbed.Chromium(front.URL+start, testbed.ChromiumOptions{Wait: 2 * time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	if notes := html.UnescapeString(regexp.MustCompile(`(?s)<pre>(.*?)</pre>`).FindStringSubmatch(dom)[1]); notes != visitorsNotes {
		t.Errorf("the visitor saw\n%swant\n%s", notes, visitorsNotes)
	}
}
