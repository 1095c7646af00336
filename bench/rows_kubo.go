package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// deadLinks asks an online Kubo for 20 s for small files that it holds, by CID or
// by name, and for paths below roots that nobody has. Those clients wait 10 s.
func deadLinks(s *scene) {
	need("ipfs")
	for _, load := range []struct {
		name       string
		good, dead int // a second
		room       int
	}{{"deadlinks/20", 10, 20, 0}, {"deadlinks/100", 20, 100, 0}, {"deadlinks/crowded", 10, 20, 16}} {
		s.part(load.name, func(s *scene) {
			const seconds = 20
			k, kubo := newStock(), s.onlineKubo(testbed.KuboOptions{MaxConcurrentRequests: load.room})
			good, dead := many(seconds*load.good, 4*kib, k.file), many(seconds*load.dead, 1, func(int) item { return k.below(1, k.file(kib)) })
			all := map[string]testbed.Node{}
			for i := range good {
				good[i] = k.below(i%2, good[i])
				all[fmt.Sprint(i)] = good[i].root
			}
			check(kubo.Import(k.Content, k.Dir(all).CID))

			v := s.start(kubo.URL)
			var served answers
			together(
				func() { served = s.atRate(v.URL, good, float64(load.good), clientWait) },
				func() { s.atRate(v.URL, dead, float64(load.dead), 10*time.Second) },
			)
			what := fmt.Sprintf("%d good and %d dead a second", load.good, load.dead)
			if load.room > 0 {
				what += fmt.Sprint(", room for ", load.room)
			}
			s.reportServed(what+": served", served, atLeast(99))
			s.report(figure{what: what + ": p95", value: served.millis(0.95), unit: " ms", target: atMost(100)})
		})
	}
}

// crowded downloads 64 MiB from a Kubo that answers 429, with a Retry-After of a
// minute, above so many requests at once. Then it asks for a small file. Through a
// proxy that refuses CARs, the download takes a request for each block.
func crowded(s *scene) {
	need("ipfs")
	for _, room := range []int{4, 1, 16} {
		s.part(fmt.Sprint("crowded/", room), func(s *scene) {
			k, kubo := newStock(), s.onlineKubo(testbed.KuboOptions{MaxConcurrentRequests: room})
			large, small := k.file(64*mib), k.file(kib)
			check(kubo.Import(k.Content, large.root.CID))
			check(kubo.Import(k.Content, small.root.CID))
			noCARs := s.doorman(kubo.URL, func(r *http.Request) int {
				if strings.Contains(r.Header.Get("Accept"), "car") {
					return http.StatusNotAcceptable
				}
				return 0
			})
			for i, url := range []string{kubo.URL, noCARs} {
				what, v := fmt.Sprintf("room for %d, %s", room, []string{"CARs", "raw blocks"}[i]), s.start(url)
				s.report(s.download(v, large).duration(what+": 64 MiB", atMost(10)))
				s.report(figure{what: what + ": the limit then", value: s.metric(v, "gateway_upstream_limit"), target: atMost(2*float64(room) + 2)})
				s.report(s.download(v, small).duration(what+": the next request", atMost(1)))
			}
		})
	}
}

// expired asks for 20 new files a second from Kubo, behind a proxy that passes
// them on for 1 s, answers one status to everything for 3 s, and then passes them again.
func expired(s *scene) {
	need("ipfs")
	const rate = 20
	k, all := newStock(), map[string]testbed.Node{}
	files := many(5*rate, kib, k.file)
	for i, file := range files {
		all[fmt.Sprint(i)] = file.root
	}
	kubo := s.kubo(k.Content, item{root: k.Dir(all)})
	for _, c := range []struct {
		status int
		state  string
	}{{403, "rejecting"}, {401, "rejecting"}, {404, "misdirected"}} {
		var status atomic.Int64
		v := s.start(s.doorman(kubo, func(*http.Request) int { return int(status.Load()) }))
		check(s.atRate(v.URL, files[:rate], rate, clientWait).firstError())

		status.Store(int64(c.status))
		what, shutOut := fmt.Sprint(c.status, " to everything"), s.atRate(v.URL, files[rate:4*rate], rate, clientWait)
		named := shutOut.where(func(a answer) bool {
			return a.failed() && strings.HasPrefix(a.err.Error(), "502") && strings.Contains(a.err.Error(), fmt.Sprint(c.status))
		})
		health := s.adminNumber(v, "/metrics", `gateway_upstream_health\{state="`+c.state+`".*\}`)
		s.report(figure{what: what + ": until every answer is a 502 that says so", value: float64(len(shutOut)-len(named)) / rate, unit: " s", target: atMost(2.5)})
		s.report(figure{what: what + ": the state " + c.state, value: health, target: atLeast(1)})

		status.Store(0)
		renewed := s.atRate(v.URL, files[4*rate:5*rate], rate, clientWait)
		s.reportServed(what+": served once that ends", renewed, atLeast(95))
	}
}

func (s *scene) onlineKubo(options testbed.KuboOptions) *testbed.Kubo {
	kubo, err := testbed.StartOnlineKubo(s.tempDir(), options)
	check(err)
	s.later(kubo.Close)
	return kubo
}

// doorman returns the URL of a proxy that answers for target with the status that
// refuse gives, unless that is 0.
func (s *scene) doorman(target string, refuse func(*http.Request) int) string {
	behind := proxyTo(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := refuse(r); status != 0 {
			w.WriteHeader(status)
		} else {
			behind.ServeHTTP(w, r)
		}
	}))
	s.later(server.Close)
	return server.URL
}
