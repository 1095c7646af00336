package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// replicas has nginx choose a replica by a consistent hash of the root CID. It asks
// for each of 30 files of 2 MiB five times, at 100 requests a second. Then it goes
// on for 3 s, and kills one replica after the first.
func replicas(s *scene) {
	need("nginx")
	k := newStock()
	files, origin := many(30, 2*mib, k.file), s.origin(k.Content, testbed.OriginOptions{Delay: 5 * time.Millisecond})
	upstream := "hash $root consistent;"
	var victim *server
	for range 3 {
		victim = s.start(origin.URL)
		upstream += " server " + victim.Addr + ";"
	}
	front := s.nginx(s.tempDir(), nginxStreaming+` map $uri $root { ~^/ipfs/([^/]+) $1; }`, upstream)
	check(s.atRate(front.URL, slices.Repeat(files, 5), 100, 10*time.Second).firstError())
	s.report(figure{what: "fetches of each block", value: fetchesPerBlock(k, origin, files...), target: atMost(1.1)})

	killed := make(chan time.Time, 1)
	s.tasks.Go(func() {
		s.sleep(time.Second)
		victim.Kill()
		killed <- time.Now()
	})
	all := s.atRate(front.URL, slices.Repeat(files, 10), 100, 10*time.Second)
	at, failed := <-killed, all.where(answer.failed)
	others := failed.where(func(a answer) bool { return a.start.After(at) })
	s.report(figure{what: "failures among requests made after the kill", value: float64(len(others)), target: atMost(0),
		note: fmt.Sprintf("%d earlier ones failed, of %d in all", len(failed)-len(others), len(all))})
}

// shared runs one download through each replica, gives them 3 s to start, and
// measures for 6 s. The link's latency is the median time to get 4 KiB straight
// from the origin over it, on an open connection.
func shared(s *scene) {
	k := newStock()
	probe, link := k.block(4*kib), s.link(s.plainOrigin(k.Content), 200, 50)
	latency := func(d time.Duration) float64 {
		var all answers
		for start := time.Now(); time.Since(start) < d && s.ctx.Err() == nil; {
			all = append(all, s.get(link, probe, 10*time.Second))
		}
		check(all.firstError())
		return all.millis(0.5)
	}
	unloaded := latency(500 * time.Millisecond)
	during := s.background(k, s.start(link).URL, s.start(link).URL, s.start(link).URL, s.start(link).URL)
	s.sleep(3 * time.Second)
	var loaded float64
	rates := during(func() { loaded = latency(6 * time.Second) })
	s.report(figure{what: "share of the link", value: 100 * sum(rates) / 200, unit: "%", target: atLeast(90),
		note: fmt.Sprintf("%.0f Mbit/s", rates)})
	s.report(figure{what: "latency, of unloaded", value: loaded / unloaded, unit: "×", target: atMost(4),
		note: fmt.Sprintf("%.0f ms and %.0f ms", loaded, unloaded)})
}
