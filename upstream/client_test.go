package upstream

import (
	"bytes"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
)

func TestASecondConnectionResumesTheTLSSession(t *testing.T) {
	var resumed atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS.DidResume {
			resumed.Add(1)
		}
		w.Header().Set("Connection", "close")
		_, _ = w.Write(hello)
	}))
	defer server.Close()
	base, _ := url.Parse(server.URL)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	store := NewHTTP(HTTPOptions{URL: base, RootCAs: roots})
	defer store.Close()
	for range 3 {
		mustGetHello(t, store)
	}
	if resumed.Load() != 2 {
		t.Errorf("%d of 3 connections resumed a session", resumed.Load())
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestACallersTransportIsUsedUnlessItWouldEscapeTheGuard(t *testing.T) {
	asked := 0
	opts := HTTPOptions{URL: &url.URL{Scheme: "http", Host: "127.0.0.1:1"}, Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		asked++
		return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(bytes.NewReader(hello))}, nil
	})}
	mustGetHello(t, NewLimited(NewHTTP(opts), LimitedOptions{}))
	opts.PublicOnly = true
	if _, err := NewHTTP(opts).Get(t.Context(), helloCID); err == nil || asked != 1 {
		t.Errorf("%v, after %d requests", err, asked)
	}
}
