package retriever_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice-gateway/sluice/internal/app/apptest"
	"github.com/sluice-gateway/sluice/internal/testbed"
)

// router announces the origins as providers of anything, and counts its requests.
func router(t *testing.T, providers ...*testbed.Origin) (url string, asked *atomic.Int64) {
	asked = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1); len(providers) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		w.Header().Set("Content-Type", "application/x-ndjson")
		for _, p := range providers {
			fmt.Fprintf(w, `{"Schema":"peer","Protocols":["transport-ipfs-gateway-http"],"Addrs":["/ip4/127.0.0.1/tcp/%s/http"]}`+"\n",
				p.URL[strings.LastIndex(p.URL, ":")+1:])
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, asked
}

func TestProvidersServeWhatTheUpstreamsLackAndGetNoCredentials(t *testing.T) {
	t.Parallel()
	own, elsewhere := testbed.NewContent(), testbed.NewContent()
	held, remote := newFile(own, kib, testbed.Layout{}), newFile(elsewhere, 2*mib, testbed.Layout{Fanout: 4})
	honest := apptest.Origin(t, elsewhere, options{Fault: func(r testbed.Request) testbed.Fault {
		if r.HTTP.Header.Get("X-Key") != "" {
			t.Error("a provider was sent a credential")
		}
		return testbed.None
	}})
	url, asked := router(t, apptest.Origin(t, elsewhere, options{Fault: always(testbed.WrongBytes)}), honest)
	g, _ := start(t, own, []options{{}}, "UPSTREAM_0_HEADERS=X-Key: secret", "ROUTERS="+url, "ROUTERS_ALLOW_PRIVATE=true")

	if mustGet(t, g, held); asked.Load() != 0 {
		t.Error("the router was asked for what an upstream has")
	}
	if mustGet(t, g, remote); asked.Load() != 1 {
		t.Errorf("the router was asked %d times for one root", asked.Load())
	}
	if g.Metric("gateway_upstream_bytes_total", `"provider-1"`) < 2*mib {
		t.Error("the provider has no metrics of its own")
	}
}

func TestProvidersOnPrivateAddressesAreNotDialled(t *testing.T) {
	t.Parallel()
	content := testbed.NewContent()
	f, provider := newFile(content, kib, testbed.Layout{}), apptest.Origin(t, content, options{})
	url, _ := router(t, provider)
	mustFail(t, startOver(t, nil, "ROUTERS="+url).Get(f.path), 502, "private address")
	if n := provider.Stats().Requests; n != 0 {
		t.Errorf("it got %d requests", n)
	}
}

func TestARouterWithNoProvidersIsAMissAndABrokenOneIsNot(t *testing.T) {
	t.Parallel()
	url, _ := router(t)
	mustFail(t, startOver(t, nil, "ROUTERS="+url).Get(absent(1)[0].path), 404, "no provider")
	mustFail(t, startOver(t, nil, "ROUTERS="+url+",http://"+testbed.FreeAddr()).Get(absent(1)[0].path), 502, "connection refused")
}
