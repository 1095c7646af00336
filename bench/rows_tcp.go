package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// providerCases are the links to a provider, with the share of each to reach.
var providerCases = []struct {
	name string
	route
	share float64
}{
	{"20ms", route{mbits: 500, rttMillis: 20}, 88},
	{"100ms", route{mbits: 500, rttMillis: 100}, 70},
	{"bbr", route{mbits: 500, rttMillis: 100, congestion: "bbr"}, 70},
	{"loss", route{mbits: 500, rttMillis: 50, loss: 0.0001}, 70},
	{"lossier", route{mbits: 200, rttMillis: 100, loss: 0.001}, 60},
}

func (r route) String() string {
	name := fmt.Sprintf("%d Mbit/s, %d ms", r.mbits, r.rttMillis)
	if r.congestion != "" {
		name += ", " + r.congestion
	}
	if r.loss > 0 {
		name += fmt.Sprintf(", %g%% loss", 100*r.loss)
	}
	return name
}

// parallel stands for the most that a link gives: a fetcher that verifies
// nothing, needs no order and knows from the start what to ask for.
var parallel = contestant{name: "Parallel fetcher"}

// nginxOverTLS passes a file through from an HTTPS upstream.
var nginxOverTLS = contestant{nginxStream.name, "nginx", func(s *scene, upstreams []string) *server {
	return s.adopt(testbed.StartNginx(s.tempDir(), testbed.NginxConf(fmt.Sprintf(`%s
		server { listen %s; location / { proxy_pass %s; proxy_ssl_protocols TLSv1.3; } }`,
		nginxStreaming, testbed.FreeAddr(), upstreams[0]))))
}}

// beside returns the gateway, and the others unless it is measured alone.
func (s *scene) beside(own contestant, others ...contestant) []contestant {
	if !s.options.peers {
		others = nil
	}
	return append([]contestant{own}, others...)
}

// trusting is the gateway with a front's certificate among the system's.
func trusting(f front) contestant { return gateway(ownName, "SSL_CERT_FILE="+f.certFile()) }

// provider is one cold download from an offline Kubo behind a front, as a share
// of the link. Each contestant is stopped after 8 s, and its rate is that of what
// had arrived. nginx asks for the whole file over HTTP/1.1, and the parallel
// fetcher for ranges of 1 MiB over 32 connections.
func provider(s *scene) {
	const patience = 8 * time.Second
	need("ipfs")
	need("nginx")
	k := newStock()
	data := k.bytes(192 * mib)
	file := k.fileOf(data)
	f := s.front(s.kubo(k.Content, file))
	for _, c := range providerCases {
		s.part("provider/"+c.name, func(s *scene) {
			s.each(s.beside(trusting(f), nginxOverTLS, parallel), func(s *scene) {
				w, url := s.wire(f.url, c.route)
				var t transfer
				if s.who.start == nil {
					t = s.fetchInParallel(url, f.trust(), 32, ranges(file, data), patience)
				} else {
					t = s.downloadWithin(s.start(url), file, patience)
				}
				s.report(t.over(w.Connections()).share(c.String(), float64(c.mbits), atLeast(c.share)))
			})
		})
	}
}

// seedCases are round-trip times in ms, with the share of the link to reach.
var seedCases = []struct {
	rtt   int
	share float64
}{{20, 82}, {50, 75}, {100, 52}}

// seed is the links row beside its peers, and only over real TCP. The parallel fetcher asks for the file's
// blocks over 128 connections.
func seed(s *scene) {
	k := newStock()
	data := k.bytes(256 * mib)
	cold, warm, origin := k.fileOf(data), k.file(256*mib), s.plainOrigin(k.Content)
	for _, c := range seedCases {
		s.part(fmt.Sprintf("seed/%dms", c.rtt), func(s *scene) {
			s.each(s.beside(sluice, fixed10, fixed100, rainbowBlocks, parallel), func(s *scene) {
				w, url := s.wire(origin, route{mbits: 1000, rttMillis: c.rtt})
				if s.who.start == nil {
					s.report(s.fetchInParallel(url, nil, 128, k.leaves(data), ownPatience).share(linkCase(c.rtt, "cold"), 1000, target{}))
					return
				}
				v := s.start(url)
				s.report(s.download(v, cold).over(w.Connections()).share(linkCase(c.rtt, "cold"), 1000, atLeast(c.share)))
				if s.who.name == ownName {
					s.report(s.download(v, warm).share(linkCase(c.rtt, "warm"), 1000, target{}))
				}
			})
		})
	}
	s.plotLinks()
}

// silent opens connections to a front at 50 ms, with a download and some small
// files. Then they lose every packet, and five small files a second are asked
// for, for 12 s. Clients wait 8 s.
func silent(s *scene) {
	need("nginx")
	k := newStock()
	openers, files := append(many(4, 4*kib, k.file), k.file(8*mib)), many(60, 4*kib, k.file)
	f := s.front(s.plainOrigin(k.Content))
	s.with(trusting(f), func(s *scene) {
		w, url := s.wire(f.url, route{mbits: 500, rttMillis: 50})
		v := s.start(url)
		check(s.atOnce(v.URL, openers, ownPatience).firstError())
		s.sleep(200 * time.Millisecond)
		w.Silence()
		open := w.Connections()
		all := s.atRate(v.URL, files, 5, 8*time.Second)
		s.reportServed("served", all, atLeast(100))
		s.report(figure{what: "slowest", value: all.millis(1), unit: " ms",
			note: fmt.Sprintf("%d connections were silenced, and %d opened since", open, w.Connections()-open)})
	})
}

// over notes how many connections a transfer opened.
func (t transfer) over(connections int) transfer {
	if t.note != "" {
		t.note += "; "
	}
	t.note += fmt.Sprint("connections: ", connections)
	return t
}

// A piece is a part of a file that one request brings.
type piece struct {
	path, byteRange string
	verify          func(io.Reader) error
}

func ranges(file item, data []byte) (pieces []piece) {
	for from := 0; from < len(data); from += mib {
		to := min(from+mib, len(data))
		pieces = append(pieces, piece{file.path, fmt.Sprintf("bytes=%d-%d", from, to-1), equal(data[from:to])})
	}
	return pieces
}

func (k *stock) leaves(data []byte) (pieces []piece) {
	for leaf := range slices.Chunk(data, 64*kib) {
		pieces = append(pieces, piece{path: "/ipfs/" + k.Put(cid.Raw, leaf).String() + "?format=raw", verify: equal(leaf)})
	}
	return pieces
}

// fetchInParallel gets pieces over HTTP/1.1, one at a time on each connection.
func (s *scene) fetchInParallel(url string, trust *tls.Config, connections int, pieces []piece, patience time.Duration) transfer {
	ctx, stop := context.WithTimeout(s.ctx, patience)
	defer stop()
	transport := &http.Transport{TLSClientConfig: trust, MaxIdleConnsPerHost: connections, DisableCompression: true}
	defer transport.CloseIdleConnections()
	var next, arrived atomic.Int64
	failures := make([]error, connections)
	t := transfer{answer: answer{start: time.Now()}}
	s.pace(connections, math.MaxInt32, func(c int) {
		for i := next.Add(1); i <= int64(len(pieces)) && failures[c] == nil; i = next.Add(1) {
			failures[c] = pieces[i-1].fetch(ctx, transport, url, &arrived)
		}
	})
	t.took, t.bytes = time.Since(t.start), arrived.Load()
	if ctx.Err() == nil {
		check(errors.Join(failures...))
	}
	return t
}

func (p piece) fetch(ctx context.Context, transport *http.Transport, url string, arrived *atomic.Int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+p.path, nil)
	if err != nil {
		return err
	}
	if p.byteRange != "" {
		request.Header.Set("Range", p.byteRange)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return p.verify(counter{response.Body, arrived})
}
