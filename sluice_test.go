package sluice_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-gateway/sluice"
	"github.com/sluice-gateway/sluice/internal/testbed"
	"github.com/sluice-gateway/sluice/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A watchedStore notes that it was closed.
type watchedStore struct {
	upstream.Store
	closed bool
}

func (s *watchedStore) Unwrap() upstream.Store { return s.Store }

func (s *watchedStore) Close() error {
	s.closed = true
	return nil
}

func TestAStoreKeepsItsAbilitiesAndOutlivesTheGateway(t *testing.T) {
	content, data := testbed.NewContent(), testbed.Random(1, 1<<20)
	path := "/ipfs/" + content.File(data, testbed.Layout{}).CID.String()
	origin := testbed.StartOrigin(content, testbed.OriginOptions{CAR: true})
	defer origin.Close()
	base, _ := url.Parse(origin.URL)
	remote := upstream.NewHTTP(upstream.HTTPOptions{URL: base})
	defer remote.Close()

	watched, settings := &watchedStore{Store: remote}, []string{"GATEWAY_CACHE_DIR=" + t.TempDir()}
	for _, store := range []upstream.Store{watched, mapStore{}} { // the second finds all on disk
		gateway, err := sluice.New(sluice.Options{Stores: map[string]upstream.Store{"a": store}, Settings: settings})
		if err != nil {
			t.Fatal(err)
		}
		res := httptest.NewRecorder()
		gateway.ServeHTTP(res, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
		if gateway.Close(); !bytes.Equal(res.Body.Bytes(), data) || gateway.Close() != nil {
			t.Errorf("got %d with %d bytes", res.Code, res.Body.Len())
		}
	}
	if watched.closed || origin.Stats().CARRequests == 0 {
		t.Errorf("closed: %v; the origin saw %+v", watched.closed, origin.Stats())
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	one := map[string]upstream.Store{"a": mapStore{}}
	for want, opts := range map[string]sluice.Options{
		"needs a store":       {},
		`"a" is nil`:          {Stores: map[string]upstream.Store{"a": nil}},
		"GATEWAY_CONCURRENCY": {Stores: one, Settings: []string{"GATEWAY_CONCURRENCY=many"}},
		`both named "a"`:      {Stores: one, Settings: []string{"GATEWAY_UPSTREAM_0_URL=http://127.0.0.1:1", "GATEWAY_UPSTREAM_0_NAME=a"}},
	} {
		if _, err := sluice.New(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEmbeddingAddsNoRouteToTheDefaultMux(t *testing.T) {
	if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, "/debug/pprof/", nil)); pattern != "" {
		t.Errorf("%s is served", pattern)
	}
}
