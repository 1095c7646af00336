package main

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// sometimes gives a share of requests one of the faults, by a fixed seed.
func sometimes(share float64, faults ...testbed.Fault) func(testbed.Request) testbed.Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func(testbed.Request) testbed.Fault {
		mu.Lock()
		defer mu.Unlock()
		if random.Float64() >= share {
			return testbed.None
		}
		return faults[random.IntN(len(faults))]
	}
}

// noise makes two cold downloads of 256 MiB at 1 Gbit/s and 20 ms: one from a
// sound origin, and one from an origin that answers 500 at random.
func noise(s *scene) {
	k := newStock()
	file := k.file(256 * mib)
	download := func(what string, share float64) float64 {
		origin := s.origin(k.Content, testbed.OriginOptions{Fault: sometimes(share, testbed.Fail)})
		t := s.download(s.start(s.link(origin.URL, 1000, 20)), file)
		s.report(t.rate(what, target{}))
		return t.mbits()
	}
	clean := download("clean", 0)
	s.report(figure{what: "noisy, of clean", value: 100 * download("noisy", 0.05) / clean, unit: "%", target: atLeast(85)})
}

// stripe downloads two files of 256 MiB, one after the other. Its figures are
// shares of the three links together.
func stripe(s *scene) {
	k := newStock()
	cold, warm, origin := k.file(256*mib), k.file(256*mib), s.plainOrigin(k.Content)
	s.each([]contestant{sluice, rainbowBlocks}, func(s *scene) {
		v := s.start(s.link(origin, 100, 20), s.link(origin, 200, 50), s.link(origin, 400, 100))
		s.report(s.download(v, cold).share("cold", 700, target{}))
		if s.who.name == ownName {
			s.report(s.download(v, warm).share("warm", 700, atLeast(85)))
		}
	})
}

// locate counts the requests of every kind, at all eight origins, during one cold
// download of 16 MiB. Each origin takes 5 ms a request.
func locate(s *scene) {
	k := newStock()
	file := k.file(16 * mib)
	s.each([]contestant{sluice, rainbowBlocks}, func(s *scene) {
		var origins []*testbed.Origin
		var urls []string
		for i := range 8 {
			content := testbed.NewContent()
			if i == 7 {
				content = k.Content
			}
			origins = append(origins, s.origin(content, testbed.OriginOptions{Delay: 5 * time.Millisecond}))
			urls = append(urls, origins[i].URL)
		}
		check(s.download(s.start(urls...), file).err)
		s.report(figure{what: "requests for each block", value: requests(origins...) / float64(k.Len()), target: atMost(1.15)})
	})
}

func requests(origins ...*testbed.Origin) (total float64) {
	for _, origin := range origins {
		total += float64(origin.Stats().Requests)
	}
	return total
}

// hedge asks for 200 distinct blocks of 4 KiB a second, for 6 s. Both origins hold
// them all and take 20 ms. When only one hangs, the gateway soon prefers the
// other, so the row is run with both hanging as well.
func hedge(s *scene) {
	for i, where := range []string{"on one", "on both"} {
		k := newStock()
		items := many(6*200, 4*kib, k.block)
		options := testbed.OriginOptions{Delay: 20 * time.Millisecond, Fault: sometimes(0.02, testbed.Hang)}
		first := s.origin(k.Content, options)
		if i == 0 {
			options.Fault = nil
		}
		second := s.origin(k.Content, options)
		all := s.atRate(s.start(first.URL, second.URL).URL, items, 200, clientWait)
		s.reportServed(where+": served", all, []target{atLeast(100), {}}[i])
		s.report(figure{what: where + ": p99, of the median", value: all.millis(0.99) / all.millis(0.5), unit: "×", target: atMost(5),
			note: fmt.Sprintf("median %.0f ms, p99 %.0f ms, slowest %.0f ms", all.millis(0.5), all.millis(0.99), all.millis(1))})
		s.report(figure{what: where + ": extra requests", value: 100 * (requests(first, second)/float64(len(items)) - 1), unit: "%",
			target: atMost(10), note: fmt.Sprintf("%.0f to the first, %.0f to the second", requests(first), requests(second))})
	}
}
