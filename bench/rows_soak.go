package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// idleTimeout outlasts the gateway's idle connections to its upstreams.
const idleTimeout = 95 * time.Second

// soak makes 20 requests a second for files, paths, TARs and absent blocks, and
// gives up on a third of them within 30 ms. Of two origins, one with CARs, each
// mishandles 5% of its requests in every way that the testbed knows. The same load
// first runs for 15 s, to fill a GATEWAY_CACHE_MEMORY of 16MiB. Each reading is
// taken after 95 s without load, and the heap's after a collection.
func soak(s *scene) {
	k := newStock()
	items := slices.Concat(many(1000, 256*kib, k.file), many(200, 3, k.deep),
		many(50, 5, func(files int) item { return k.tree(3, files) }), many(50, kib, newStock().block))
	options := testbed.OriginOptions{Delay: 5 * time.Millisecond, Fault: sometimes(0.05,
		testbed.Fail, testbed.Hang, testbed.HangMidBody, testbed.Drip, testbed.Reset, testbed.WrongBytes, testbed.HTML,
		testbed.Endless, testbed.Gzip, testbed.Pause, testbed.Truncate, testbed.Reorder, testbed.Pad)}
	raw := s.origin(k.Content, options)
	options.CAR = true
	v := gateway(ownName, "GATEWAY_CACHE_MEMORY=16MiB").start(s, []string{s.origin(k.Content, options).URL, raw.URL})

	s.churn(v, items, 15*time.Second)
	before := s.atRest(v)
	s.report(s.churn(v, items, s.options.soak))
	after := s.atRest(v)
	for i, f := range after {
		f.note = "at the start " + number(before[i].value, f.unit)
		f.target = atMost(before[i].value + 2) // the readings themselves come and go
		if f.what == "heap" {
			f.target = atMost(before[i].value * 1.2)
		}
		s.report(f)
	}
}

func (s *scene) churn(v *server, items []item, d time.Duration) figure {
	const rate = 20
	var whole atomic.Int64
	count := int(d.Seconds() * rate)
	s.pace(count, rate, func(i int) {
		patience := 10 * time.Second
		if i%3 == 0 {
			patience = rand.N(30 * time.Millisecond)
		}
		if s.get(v.URL, items[rand.N(len(items))], patience).ok() {
			whole.Add(1)
		}
	})
	return figure{what: "answers that came whole", value: float64(whole.Load()), target: atLeast(float64(count / 2)),
		note: fmt.Sprintf("of %d in %s", count, d)}
}

func (s *scene) atRest(v *server) []figure {
	s.client.CloseIdleConnections()
	s.sleep(idleTimeout)
	var heap float64
	for range 2 { // a sync.Pool survives one collection
		heap = s.adminNumber(v, "/debug/pprof/heap?gc=1&debug=1", "# HeapAlloc =")
	}
	return []figure{
		{what: "goroutines", value: s.metric(v, "go_goroutines")},
		{what: "descriptors", value: s.metric(v, "process_open_fds")},
		{what: "heap", value: heap / mib, unit: " MiB"},
	}
}
