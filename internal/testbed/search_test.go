package testbed

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipfs/go-cid"
)

// holedSite returns a folder, and the blocks below it that a gateway is to lack.
func holedSite(content *Content) (root Node, holes []cid.Cid) {
	short, long := content.File(Random(1, 500), Layout{Chunk: 100}), content.File(Random(2, 50_000), Layout{Chunk: 10_000})
	gone := content.File(Random(3, 50), Layout{})
	inner := content.Dir(map[string]Node{"a": content.File(Random(4, 50), Layout{})})
	root = content.Dir(map[string]Node{
		"whole": content.File(Random(5, 500), Layout{Chunk: 100}), "short": short, "long": long, "gone": gone, "inner": inner,
	})
	return root, []cid.Cid{inner.CID, gone.CID, content.Leaves(short.CID)[2], content.Leaves(long.CID)[2]}
}

// contract says how an online Kubo answers each target: to GET and to HEAD, and
// then to both under only-if-cached. "late" is after a search, and "broken" is a
// body that ends with the connection.
var contract = map[string][4]string{
	"ROOT?format=raw":         {"200", "200", "200", "200"},
	"ROOT/whole?format=raw":   {"200", "200", "200", "200"},
	"ROOT/nosuch?format=raw":  {"404", "404", "412", "412"},
	"ROOT/gone?format=raw":    {"504 late", "504 late", "412", "412"},
	"ABSENT?format=raw":       {"504 late", "504 late", "412", "412"},
	"ABSENT/a?format=raw":     {"504 late", "504 late", "412 late", "412 late"},
	"ROOT/whole?format=car":   {"200", "200", "200", "200"},
	"ROOT/nosuch?format=car":  {"200", "200", "412", "412"},
	"ROOT/gone?format=car":    {"200 late broken", "200 late", "412", "412"},
	"ROOT/short?format=car":   {"200 late broken", "200 late", "200 late broken", "200"},
	"ROOT/long?format=car":    {"200 late broken", "200 late", "200 late broken", "200"},
	"ROOT/inner/a?format=car": {"504 late", "504 late", "412 late", "412 late"},
	"ABSENT?format=car":       {"200 late broken", "200 late", "412", "412"},
	"ABSENT/a?format=car":     {"504 late", "504 late", "412 late", "412 late"},
}

func TestOriginSearchesAsKuboDoes(t *testing.T) {
	const search, most = 4 * time.Second, 64 // long enough to tell a search from a machine that stalls
	Program(t, "ipfs")
	t.Parallel()
	content := NewContent()
	root, holes := holedSite(content)
	kubo, err := StartOnlineKubo(t.TempDir(), KuboOptions{RetrievalTimeout: search, MaxConcurrentRequests: most})
	must(t, err)
	defer kubo.Close()
	must(t, kubo.Import(content, root.CID))
	remove := []string{"block", "rm"}
	for _, c := range holes {
		content.Delete(c)
		remove = append(remove, c.String())
	}
	_, err = kubo.Run(remove...)
	must(t, err)
	kubo.Kill() // all that follows also shows that it comes back as it was
	must(t, kubo.Start())
	origin := StartOrigin(content, OriginOptions{CAR: true, Search: search, MaxOpen: most})
	defer origin.Close()

	paths := strings.NewReplacer("ROOT", "/ipfs/"+root.CID.String(), "ABSENT", "/ipfs/"+holes[0].String())
	gateways := map[string]string{"Kubo": kubo.URL, "the origin": origin.URL}
	var rows sync.WaitGroup
	for target, wants := range contract {
		for i, want := range wants {
			method, cache := []string{"GET", "HEAD"}[i%2], []string{"", "only-if-cached"}[i/2]
			rows.Go(func() {
				var answers [2]answer
				var both sync.WaitGroup
				for i, name := range []string{"Kubo", "the origin"} {
					both.Go(func() {
						start := time.Now()
						answers[i] = fetch(t, method, gateways[name]+paths.Replace(target), "Cache-Control", cache)
						if got := outline(answers[i], time.Since(start) >= search*8/10); got != want {
							t.Errorf("%s %s %s: %s answers %q, want %q", method, target, cache, name, got, want)
						}
					})
				}
				both.Wait()
				if a, b := answers[0], answers[1]; a.status == http.StatusOK && !sameContent(a, b) {
					t.Errorf("%s %s %s: Kubo sends %d bytes of %q, the origin %d of %q", method, target, cache,
						len(a.body), a.header.Get("Content-Type"), len(b.body), b.header.Get("Content-Type"))
				}
			})
		}
	}
	rows.Wait()
	for name, url := range gateways {
		const key = "/ipns/k51qzi5uqu5dlvj2baxnqndepeb86cbk3ng7n3i46uzyxzyqj2xjonzllnv0v8?format=ipns-record"
		if got := fetch(t, http.MethodGet, url+key); got.status != 500 || string(got.body) != "routing: not found\n" {
			t.Errorf("an unknown key: %s answers %d, %q", name, got.status, got.body)
		}
		got := firstOfMany(t, most+1, url+paths.Replace("ABSENT?format=raw"))
		if got.StatusCode != http.StatusTooManyRequests || got.Header.Get("Retry-After") != "60" {
			t.Errorf("above the cap: %s answers %d, %v", name, got.StatusCode, got.Header)
		}
	}
}

func outline(a answer, late bool) string {
	text := fmt.Sprint(a.status)
	if late {
		text += " late"
	}
	if a.err != nil {
		text += " broken"
	}
	return text
}

// sameContent allows for the end of a broken body, which a buffer may have kept.
func sameContent(a, b answer) bool {
	if a.header.Get("Content-Type") != b.header.Get("Content-Type") {
		return false
	}
	n := min(len(a.body), len(b.body))
	if a.err != nil && n > 0 {
		return bytes.Equal(a.body[:n], b.body[:n])
	}
	return bytes.Equal(a.body, b.body)
}

// firstOfMany makes n requests at once, and returns the head of the first answer.
func firstOfMany(t *testing.T, n int, url string) *http.Response {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(t, err)
	request.Close = true
	answers := make(chan *http.Response, n)
	for range n {
		go func() {
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				response = &http.Response{Body: http.NoBody}
			}
			response.Body.Close()
			answers <- response
		}()
	}
	return <-answers
}

func TestOnlyIfCachedFindsFoldersAndChildrenButNotThePathsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content, far := NewContent(), NewContent()
		root, holes := holedSite(content)
		holedSite(far)
		for _, c := range holes {
			content.Delete(c)
		}
		origin := NewOrigin(content, OriginOptions{CAR: true, Search: time.Minute, Findable: far, FindAfter: time.Second})
		defer origin.Close()
		for path, want := range map[string]string{"whole": "200 0s", "gone": "412 0s", "inner/a": "200 1s", "short": "200 1s"} {
			request := httptest.NewRequest(http.MethodGet, "/ipfs/"+root.CID.String()+"/"+path+"?format=car", nil)
			request.Header.Set("Cache-Control", "only-if-cached")
			w, start := httptest.NewRecorder(), time.Now()
			origin.ServeHTTP(w, request)
			if got := fmt.Sprint(w.Code, " ", time.Since(start)); got != want {
				t.Errorf("%s: got %s, want %s", path, got, want)
			}
		}
	})
}
