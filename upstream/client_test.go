package upstream

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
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

func TestADialOutlastsALostDNSQuestion(t *testing.T) {
	t.Parallel()
	dns, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer dns.Close()
	go func() {
		buffer := make([]byte, 1500)
		for lost := true; ; lost = false {
			n, from, err := dns.ReadFrom(buffer)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buffer[:n]) != nil {
				return
			}
			m.Response, m.Answers = true, []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
				Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
			}}
			if answer, err := m.Pack(); err == nil && !lost {
				_, _ = dns.WriteTo(answer, from)
			}
		}
	}()
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.DialTimeout("udp", dns.LocalAddr().String(), time.Second)
	}}
	address := strings.Replace(serve(t, http.NotFound).Listener.Addr().String(), "127.0.0.1", "upstream.test.", 1)
	conn, err := dialWithin(&net.Dialer{Resolver: resolver})(t.Context(), "tcp4", address)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}
