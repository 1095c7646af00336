package names

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reply answers a query with records as a zone file spells them.
func reply(t *testing.T, query *dns.Msg, records ...string) *dns.Msg {
	m := new(dns.Msg).SetReply(query)
	for _, text := range records {
		record, err := dns.NewRR(text)
		must(t, err)
		m.Answer = append(m.Answer, record)
	}
	return m
}

// serveDNS serves one address over UDP and TCP.
func serveDNS(t *testing.T, handler dns.HandlerFunc) string {
	addr := testbed.FreeAddr()
	udp, err := net.ListenPacket("udp", addr)
	must(t, err)
	tcp, err := net.Listen("tcp", addr)
	must(t, err)
	for _, server := range []*dns.Server{{PacketConn: udp}, {Listener: tcp}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = handler, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return addr
}

func TestLongAnswerComesOverTCPWithTheLeastTTLOnItsWay(t *testing.T) {
	addr := serveDNS(t, func(w dns.ResponseWriter, query *dns.Msg) {
		m := reply(t, query, "a.example. 40 CNAME b.example.", `b.example. 900 TXT "/\195\188\"" "\\1"`)
		if w.LocalAddr().Network() == "udp" {
			m.Answer, m.Truncated = nil, true
		}
		_ = w.WriteMsg(m)
	})
	texts, ttl, err := newDNSClient(map[string]string{"": addr}).texts(t.Context(), "a.example")
	if err != nil || ttl != 40*time.Second || !slices.Equal(texts, []string{`/ü"\1`}) {
		t.Errorf("got %q for %v, and %v", texts, ttl, err)
	}
}

func TestServerThatFailsIsPassedOverAndALostQueryIsSentAgain(t *testing.T) {
	referring := serveDNS(t, func(w dns.ResponseWriter, query *dns.Msg) {
		m := reply(t, query, "example. NS ns.example.")
		m.Answer, m.Ns = nil, m.Answer
		_ = w.WriteMsg(m)
	})
	var asked atomic.Int64
	lossy := serveDNS(t, func(w dns.ResponseWriter, query *dns.Msg) {
		if asked.Add(1) > 1 {
			_ = w.WriteMsg(reply(t, query, "a.example. TXT text"))
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := newDNSClient(nil).askInTurn(ctx, new(dns.Msg).SetQuestion("a.example.", dns.TypeTXT), []string{referring, lossy})
	if err != nil || len(got.Answer) != 1 {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestDNSOverHTTPS(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		packet, _ := io.ReadAll(r.Body)
		query := new(dns.Msg)
		if r.URL.Path != "/SECRET" || r.Header.Get("Content-Type") != dnsMessage || query.Unpack(packet) != nil {
			http.NotFound(w, r)
			return
		}
		switch query.Question[0].Name {
		case "a.eth.":
			packet, _ = reply(t, query, "a.eth. 77 TXT text").Pack()
		case "page.eth.":
			packet = []byte("<html>Please log in</html>")
		case "denied.eth.":
			w.WriteHeader(http.StatusForbidden)
		case "broken.eth.":
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(packet)
	}))
	defer server.Close()
	c := newDNSClient(map[string]string{"eth": server.URL + "/SECRET"})
	c.http = server.Client()
	if texts, ttl, err := c.texts(t.Context(), "a.eth"); err != nil || ttl != 77*time.Second || !slices.Equal(texts, []string{"text"}) {
		t.Errorf("got %q for %v, and %v", texts, ttl, err)
	}
	for _, name := range []string{"page.eth", "denied.eth", "broken.eth", "echo.eth"} {
		if _, _, err := c.texts(t.Context(), name); err == nil || strings.Contains(fmt.Sprint(err), "SECRET") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestLongestSuffixChoosesTheResolver(t *testing.T) {
	c := newDNSClient(map[string]string{"": "all", "eth": "eth", "b.eth": "b"})
	for name, want := range map[string]string{"a.eth": "eth", "a.b.eth": "b", "b.eth": "b", "ab.eth": "eth", "a.teeth": "all", "eth.example": "all"} {
		if got := c.serversFor(name); !slices.Equal(got, []string{want}) {
			t.Errorf("%s goes to %v", name, got)
		}
	}
	path := filepath.Join(t.TempDir(), "resolv.conf")
	must(t, os.WriteFile(path, []byte("# ours\nsearch example\nnameserver 192.0.2.1\nnameserver 2001:db8::1\n"), 0o600))
	if got := systemServers(path); !slices.Equal(got, []string{"192.0.2.1:53", "[2001:db8::1]:53"}) {
		t.Errorf("the system has %v", got)
	}
}
