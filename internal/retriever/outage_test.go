package retriever_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/testbed"
	"github.com/sluice-gateway/sluice/upstream"
)

// during reports whether it is a certain stretch of time from now.
func during(from, length time.Duration) func() bool {
	start := time.Now().Add(from)
	return func() bool { return time.Since(start) >= 0 && time.Since(start) < length }
}

func TestADownloadOutlastsAnOutageAndLosesLittleMore(t *testing.T) {
	content := testbed.NewContent()
	f := newFile(content, 2*mib, testbed.Layout{Chunk: kib})
	for _, cars := range []bool{false, true} {
		var clean time.Duration
		var requests int
		for _, outage := range []time.Duration{0, 100 * ms, 4 * time.Second, 30 * time.Second} {
			t.Run(fmt.Sprintf("CARs %v, for %v", cars, outage), func(t *testing.T) {
				s := &store{content: content, cars: cars, delay: 20 * ms, fixed: 200}
				simulate(t, settings{}, []*store{s}, func(t *testing.T, w *world) {
					s.away = during(50*ms, outage)
					res := w.mustGet(f)
					if outage == 0 {
						clean, requests = res.took, s.count()
					} else if res.took > clean+outage+min(outage/10, time.Second)+200*ms || s.count() > requests+300 {
						t.Errorf("took %v and %d requests, against %v and %d", res.took, s.count(), clean, requests)
					}
				})
			})
		}
	}
}

func TestNewRequestsWaitOutABlipButNotAnOutage(t *testing.T) {
	s := &store{content: testbed.NewContent()}
	files := newFiles(s.content, 201, 100)
	simulate(t, settings{}, []*store{s}, func(t *testing.T, w *world) {
		start := time.Now()
		s.away = func() bool { return time.Since(start)%(3*time.Second) >= 2500*ms || time.Since(start) > time.Minute }
		mustBeWhole(t, w.beginEach(client{}, files[1:], 50*ms)()...)
		time.Sleep(time.Minute)
		for _, patience := range []time.Duration{time.Second, 100 * ms} {
			if res := w.get(client{}, files[0]); res.err == nil || res.refused() || res.took > patience {
				t.Errorf("got %v", res)
			}
		}
	})
}

func TestASpentUpstreamIsPassedOverOrNamed(t *testing.T) {
	own, paid := testbed.NewContent(), testbed.NewContent()
	files := newFiles(paid, 7, 100)
	fileOf(own, files[5].data, testbed.Layout{})
	stores := []*store{{content: paid, caps: []upstream.Cap{{Amount: 5, Per: time.Hour}}}, {content: own, tier: 1}}
	simulate(t, settings{}, stores, func(t *testing.T, w *world) {
		mustBeWhole(t, w.beginEach(client{}, files[:6], 10*ms)()...)
		res := w.get(client{}, files[6])
		if busy, _ := errors.AsType[*block.BusyError](res.err); busy == nil || busy.Reason != "spent" || busy.RetryAfter < 59*time.Minute {
			t.Errorf("got %v (%+v)", res, busy)
		}
	})
}
