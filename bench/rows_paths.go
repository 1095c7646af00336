package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// sizes asks for 4,000 distinct blocks of 1 KiB a second for 6 s. For 12 s more
// it asks for 200 of those a second, and for blocks of 1 MiB at 300 Mbit/s.
// Clients wait 3 s. The whole answers that ended in the last 6 s are judged. A
// size's base latency is that of one block straight from the origin, over the
// idle link and an open connection.
func sizes(s *scene) {
	const (
		before, after, judged = 6, 12, 6 // seconds
		mbits, patience       = 100, 3 * time.Second
		largeRate             = 3 * mbits * 1e6 / 8 / mib
	)
	k := newStock()
	link, rate := s.link(s.plainOrigin(k.Content), mbits, 20), float64(largeRate)
	first, small, large := many(before*4000, kib, k.block), many(after*200, kib, k.block), many(int(after*rate), mib, k.block)
	base := func(it item) float64 {
		all := answers{s.get(link, it, patience), s.get(link, it, patience), s.get(link, it, patience)}
		check(all.firstError())
		return all.millis(0)
	}
	smallBase, largeBase := base(small[0]), base(large[0])

	v := s.start(link)
	s.atRate(v.URL, first, 4000, patience)
	var smalls, larges answers
	limits := s.watchLimit(v, func() {
		together(
			func() { smalls = s.atRate(v.URL, small, 200, patience).servedIn(after-judged, after) },
			func() { larges = s.atRate(v.URL, large, largeRate, patience).servedIn(after-judged, after) },
		)
	})
	peak := slices.MaxFunc(limits, func(a, b point) int { return int(a.y - b.y) })
	s.report(figure{what: "goodput", value: 100 * float64(smalls.bytes()+larges.bytes()) * 8 / 1e6 / judged / mbits, unit: "%",
		target: atLeast(85), note: fmt.Sprintf("%d large and %d small; the limit was at most %.0f", len(larges), len(smalls), peak.y)})
	latency := func(what string, all answers, base float64, goal target) {
		s.report(figure{what: "median latency of the " + what + ", of its base", value: all.millis(0.5) / base, unit: "×", target: goal,
			note: fmt.Sprintf("%s and %.0f ms; p99 %s", number(all.millis(0.5), " ms"), base, number(all.millis(0.99), " ms"))})
	}
	latency("large", larges, largeBase, atMost(4))
	latency("small", smalls, smallBase, target{}) // one large block ahead of it is four times its base
}

// beside gives the download half a second to start, then asks for distinct files
// of 1 KiB for 8 s. Clients wait 2 s.
func beside(s *scene) {
	k := newStock()
	items, v := many(8*100, kib, k.file), s.start(s.link(s.plainOrigin(k.Content), 100, 10))
	during := s.background(k, v.URL)
	s.sleep(time.Second / 2)
	var small answers
	rates := during(func() { small = s.atRate(v.URL, items, 100, clientWait) })
	s.reportServed("small files served", small, atLeast(100))
	s.report(figure{what: "their p99", value: small.where(answer.ok).millis(0.99), unit: " ms"})
	s.report(figure{what: "the download's share of the link", value: sum(rates), unit: "%"})
}

// far asks for 500 distinct blocks of 4 KiB. The origin has no limit, and clients
// wait 10 s.
func far(s *scene) {
	k := newStock()
	items, origin := many(500, 4*kib, k.block), s.origin(k.Content, testbed.OriginOptions{Delay: 1500 * time.Millisecond})
	all := s.atRate(s.start(origin.URL).URL, items, 50, 10*time.Second)
	s.reportServed("served", all, atLeast(95))
	s.report(figure{what: "their p99", value: all.where(answer.ok).millis(0.99), unit: " ms"})
}
