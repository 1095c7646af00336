package deploytest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// These tests put a scripted backend behind nginx, to see what nginx sends and
// what it keeps. Those in gateway_test.go put the real gateway there.

const immutable = "public, max-age=29030400, immutable"

func startBackend(t *testing.T, handler http.HandlerFunc) (addr string) {
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	return backend.Listener.Addr().String()
}

func TestNginxPassesRequestsOnUntouched(t *testing.T) {
	t.Parallel()
	nginx := startNginxBefore(t, startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s %s\nHost: %s\n", r.RequestURI, r.Proto, r.Host)
		_ = r.Header.Write(w)
	}))
	const target = "/ipfs/bafkqaaa/a%2Fb//%2525%20c+d/./e/../%C3%A9?filename=a%26b"
	got := get(t, nginx.URL+target, "Host", "example.com:8443", "Cache-Control", "only-if-cached",
		"X-Forwarded-For", "forged", "X-Forwarded-Host", "forged", "X-Forwarded-Proto", "forged",
		"Forwarded", "forged", "X-Tenant", "forged", "X-Request-Id", "forged")
	for _, want := range []string{
		target + " HTTP/1.1\n", "\nHost: example.com:8443\n", "X-Forwarded-Host: example.com:8443\r", "X-Forwarded-Proto: http\r",
		"X-Forwarded-For: 127.0.0.1\r", "X-Request-Id: " + got.Header.Get("X-Request-Id") + "\r", "Cache-Control: only-if-cached\r",
	} {
		if !strings.Contains(got.body, want) {
			t.Errorf("the backend did not get %q:\n%s", want, got.body)
		}
	}
	if strings.Contains(got.body, "forged") {
		t.Errorf("a client's own header got through:\n%s", got.body)
	}
}

func TestNginxKeepsItsConnectionsOpen(t *testing.T) {
	t.Parallel()
	addr := startBackend(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) })
	for path, shippedAddr := range map[string]string{"nginx-upstream.conf": "127.0.0.1:8090", "compose/nginx-upstream.conf": "gateway:8090"} {
		nginx := startNginx(t, shipped(t, "configs/"+path, shippedAddr, addr))
		if first, second := get(t, nginx.URL).body, get(t, nginx.URL).body; first != second {
			t.Errorf("%s: requests came from %s and %s", path, first, second)
		}
	}
}

func TestNginxKeepsOnlyWholeImmutableAnswers(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	nginx := startNginxBefore(t, startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		query := r.URL.Query()
		status, _ := strconv.Atoi(query.Get("status"))
		w.Header().Set("Cache-Control", query.Get("control"))
		if length := query.Get("length"); length != "" {
			w.Header().Set("Content-Length", length)
		}
		w.WriteHeader(status)
		sent, _ := strconv.Atoi(query.Get("sent"))
		_, _ = w.Write(make([]byte, sent))
		w.(http.Flusher).Flush()
		if query.Has("abort") {
			panic(http.ErrAbortHandler)
		}
	}))
	for query, wantRequests := range map[string]int64{
		"status=200&control=immutable&length=5&sent=5":                1,
		"status=200&control=max-age=60&length=5&sent=5":               2,
		"status=200&control=immutable&length=10000000&sent=10000000":  2,
		"status=200&control=immutable&length=200000&sent=99999&abort": 2,
		"status=200&control=immutable&sent=99999&abort":               2,
		"status=206&control=immutable&length=5&sent=5":                2,
		"status=404&control=immutable&length=5&sent=5":                2,
		"status=502&control=immutable&length=5&sent=5":                2,
	} {
		requests.Store(0)
		for range 2 {
			if got := get(t, nginx.URL+"/?"+query); (got.broken != nil) != strings.Contains(query, "abort") {
				t.Errorf("%s: the body ended with %v", query, got.broken)
			}
		}
		if n := requests.Load(); n != wantRequests {
			t.Errorf("%s: the backend got %d of 2 requests, want %d", query, n, wantRequests)
		}
	}
}

func TestNginxNeverAnswersOneRequestWithAnothersResponse(t *testing.T) {
	t.Parallel()
	nginx := startNginxBefore(t, startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", immutable)
		w.Header().Set("Server-Timing", "backend")
		w.Header().Set("X-Request-Id", "backend")
		w.Header().Set("Seen", fmt.Sprint(r.Method, r.Host, r.RequestURI, r.Header["Accept"],
			r.Header["Range"], r.Header["If-None-Match"], r.Header["Service-Worker"]))
		fmt.Fprint(w, "body")
	}))
	first, again := get(t, nginx.URL+"/a"), get(t, nginx.URL+"/a")
	if ids := again.Header.Values("X-Request-Id"); again.Header.Get("X-Cache") != "HIT" || len(ids) != 1 ||
		ids[0] == first.Header.Get("X-Request-Id") || first.Header.Get("Server-Timing") != "backend" ||
		again.Header.Get("Server-Timing") != "nginx;desc=hit" {
		t.Errorf("want a hit with its own id and timing:\n%v\n%v", first.Header, again.Header)
	}
	for want, got := range map[string]answer{
		"HEAD":          ask(t, http.MethodHead, nginx.URL+"/a"),
		"format=raw":    get(t, nginx.URL+"/a?format=raw"),
		"a.example.com": get(t, nginx.URL+"/a", "Host", "a.example.com"),
		"ipld.raw":      get(t, nginx.URL+"/a", "Accept", "application/vnd.ipld.raw"),
		"bytes=1-2":     get(t, nginx.URL+"/a", "Range", "bytes=1-2"),
		`"tag"`:         get(t, nginx.URL+"/a", "If-None-Match", `"tag"`),
		"script":        get(t, nginx.URL+"/a", "Service-Worker", "script"),
	} {
		if seen := got.Header.Get("Seen"); !strings.Contains(seen, want) {
			t.Errorf("the request with %s got the answer to %q", want, seen)
		}
	}
}

func TestNginxStopsServingWhatTheGatewayHasComeToDeny(t *testing.T) {
	t.Parallel()
	var denied atomic.Bool
	nginx := startNginxBefore(t, startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		if denied.Load() {
			w.WriteHeader(http.StatusGone)
			return
		}
		w.Header().Set("Cache-Control", immutable)
		w.Header().Set("Etag", `"tag"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("body"))
	}), "proxy_cache_valid 200 1m", "proxy_cache_valid 200 1s")
	await := func(want string) {
		eventually(t, func() error {
			got := get(t, nginx.URL)
			if text := fmt.Sprintf("%d %s %s", got.StatusCode, got.Header.Get("X-Cache"), got.body); text != want {
				return fmt.Errorf("got %q, want %q", text, want)
			}
			return nil
		})
	}
	await("200 REVALIDATED body")
	await("200 HIT body")
	denied.Store(true)
	await("410 EXPIRED ")
}

func TestNginxStreams(t *testing.T) {
	t.Parallel()
	nginx := startNginxBefore(t, startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(make([]byte, 256<<10))
		w.(http.Flusher).Flush()
		<-r.Context().Done() // the rest never comes, and closing the backend waits for nginx to let go
	}))
	response, err := client.Get(nginx.URL)
	check(t, err)
	defer response.Body.Close()
	_, err = io.CopyN(io.Discard, response.Body, 128<<10)
	check(t, err)
}

func TestNginxSaysWhenToComeBack(t *testing.T) {
	t.Parallel()
	busy := startNginxBefore(t, startBackend(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		http.Error(w, "the queue is full", http.StatusServiceUnavailable)
	}))
	expect := func(got answer, want string) {
		t.Helper()
		if text := fmt.Sprintf("%d %s %s", got.StatusCode, got.Header["Retry-After"], got.body); !strings.HasPrefix(text, want) {
			t.Errorf("got %q, want %q", text, want)
		}
	}
	expect(get(t, busy.URL), "503 [7] the queue is full")
	expect(get(t, startNginxBefore(t, testbed.DeadAddr()).URL), "502 [1] nginx answered 502")

	got, passed := get(t, busy.URL), 1
	for ; got.StatusCode == http.StatusServiceUnavailable && passed < 10_000; passed++ {
		got = get(t, busy.URL)
	}
	expect(got, "429 [1] nginx answered 429")
	if passed < 1000 {
		t.Errorf("only %d requests of a burst were let through", passed)
	}
}

func TestNginxSendsEachRootToOneReplica(t *testing.T) {
	t.Parallel()
	var replicas [3]*httptest.Server
	var addrs [3]string
	for i := range replicas {
		replicas[i] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, i) }))
		t.Cleanup(replicas[i].Close)
		addrs[i] = replicas[i].Listener.Addr().String()
	}
	nginx := startNginxBeforeThree(t, addrs)

	homes, used := map[string]string{}, map[string]bool{}
	for i := range 60 {
		root := testbed.NewContent().Put(cid.Raw, []byte{byte(i)}).String()
		home := get(t, nginx.URL+"/ipfs/"+root).body
		homes[root], used[home] = home, true
		for _, got := range []answer{
			get(t, nginx.URL+"/ipfs/"+root+"/a/b.txt?format=car"),
			get(t, nginx.URL+"/ipfs/"+root+"?format=raw", "Host", "gateway.ipfs.example.com"),
			get(t, nginx.URL+"/ipfs/other", "Host", root+".ipfs.example.com:8080"),
		} {
			if got.body != home {
				t.Fatalf("%s at %q went to replica %s, not %s", got.Request.URL, got.Request.Host, got.body, home)
			}
		}
	}
	if len(used) != len(replicas) {
		t.Errorf("60 roots went to the replicas %v", used)
	}

	replicas[0].Close()
	for root, home := range homes {
		if got := get(t, nginx.URL+"/ipfs/"+root); got.StatusCode != http.StatusOK || home != "0" && got.body != home {
			t.Errorf("without replica 0, a root of replica %s got %d from %q", home, got.StatusCode, got.body)
		}
	}
}
