package dag

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

const leafSize = 256 << 10

// large is a file of 512 leaves in two levels. They are all one block, which a
// Source without a cache cannot tell.
var large = sync.OnceValues(func() (*testbed.Content, testbed.Node) {
	content := testbed.NewContent()
	return content, content.File(make([]byte, 512*leafSize), testbed.Layout{Chunk: leafSize, Fanout: 32})
})

// download reads the large file on virtual time, and calls each for its n-th block.
func download(t *testing.T, source *network, budget *Budget, each func(n int) bool) (roundTrips int) {
	return downloadAs(t, "", source, budget, each)
}

func downloadAs(t *testing.T, client string, source *network, budget *Budget, each func(n int) bool) (roundTrips int) {
	_, file := large()
	start, n := time.Now(), 0
	if err := read(t.Context(), &Reader{Source: source, Budget: budget, Client: client}, file.CID, wholeFile, func(*Visit) bool { n++; return each(n) }); err != nil {
		t.Error(err)
	}
	return int(time.Since(start) / roundTrip)
}

func toTheEnd(int) bool { return true }

func TestWindowGrowsWhileTheReaderWaits(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		source := newNetwork(content)
		trips := download(t, source, NewBudget(256<<20), toTheEnd)
		if _, peak, wanted := source.counts(); trips > 12 || peak < maxWindow/leafSize/2 || peak > 2*maxWindow/leafSize || wanted != 1+16+512 {
			t.Errorf("%d round trips for %d blocks, at most %d at once", trips, wanted, peak)
		}
	})
}

func TestWindowGrowsWhileOthersOvertakeAStraggler(t *testing.T) {
	content := testbed.NewContent()
	data := make([]byte, 160*leafSize)
	data[0] = 1
	file := content.File(data, testbed.Layout{Chunk: leafSize})
	straggler := content.Leaves(file.CID)[0]
	synctest.Test(t, func(t *testing.T) {
		source := newNetwork(content)
		source.delay = func(c cid.Cid) time.Duration {
			if c == straggler {
				return 10 * roundTrip
			}
			return roundTrip
		}
		start := time.Now()
		err := read(t.Context(), &Reader{Source: source, Budget: NewBudget(256 << 20)}, file.CID, wholeFile, always)
		if trips := time.Since(start) / roundTrip; err != nil || trips != 11 {
			t.Errorf("%d round trips, of which the root and the straggler take 11: %v", trips, err)
		}
	})
}

func TestWindowStaysSmallBehindABacklog(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		source := newNetwork(content)
		source.backlogged = true
		download(t, source, NewBudget(256<<20), func(n int) bool { return n < 100 })
		if _, peak, _ := source.counts(); peak > 2*firstWindow/leafSize {
			t.Errorf("%d wants at once", peak)
		}
	})
}

func TestReadersShareTheBudgetEvenly(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget(16 << 20)
		var trips [2]int
		var readers sync.WaitGroup
		for i := range trips {
			readers.Go(func() {
				time.Sleep(time.Duration(i) * (3*roundTrip + time.Millisecond))
				trips[i] = download(t, newNetwork(content), budget, toTheEnd)
			})
		}
		readers.Wait()
		// 128 MiB take 8 round trips with the whole budget, and 529 with none.
		if slow, quick := max(trips[0], trips[1]), min(trips[0], trips[1]); quick < 16 || slow > 40 || slow > quick*3/2 {
			t.Errorf("the downloads took %v round trips", trips)
		}
	})
}

func TestSlowReadersLeaveAQuickOneTheShareThatItNeeds(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		const capacity = 256 << 20
		budget := NewBudget(capacity)
		var done atomic.Bool
		var slow sync.WaitGroup
		for range 200 {
			slow.Go(func() {
				download(t, newNetwork(content), budget, func(int) bool {
					time.Sleep(reviewEvery * 3 / 4)
					return !done.Load()
				})
			})
		}
		time.Sleep(10 * reviewEvery)
		var peak int64
		trips := download(t, newNetwork(content), budget, func(int) bool {
			peak = max(peak, budget.Used())
			return true
		})
		done.Store(true)
		slow.Wait()
		// An even share would be four leaves, and take over 130 round trips.
		if trips > 30 || peak > capacity*7/8 {
			t.Errorf("%d round trips, with up to %d MiB of the budget in use", trips, peak>>20)
		}
	})
}

func TestAClientWithManyDownloadsCrowdsOutOnlyItself(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		const capacity = 64 << 20
		budget := NewBudget(capacity)
		var done atomic.Bool
		var heavy sync.WaitGroup
		for range 90 {
			heavy.Go(func() {
				source := newNetwork(content)
				source.delay = func(cid.Cid) time.Duration { return 10 * roundTrip }
				downloadAs(t, "heavy", source, budget, func(int) bool { return !done.Load() })
			})
		}
		time.Sleep(3*reviewEvery + roundTrip/2)
		alone := budget.Used()
		trips := downloadAs(t, "light", newNetwork(content), budget, toTheEnd)
		done.Store(true)
		heavy.Wait()
		// As one walk among 91 it would have two leaves, and take over 200 round trips.
		if alone < capacity*2/3 || trips > 20 {
			t.Errorf("one client held %d MiB alone, and another then took %d round trips", alone>>20, trips)
		}
		if budget.Used() != 0 || len(budget.claims.byClient) != 0 {
			t.Errorf("left over: %d bytes, %d clients", budget.Used(), len(budget.claims.byClient))
		}
	})
}

func TestNeededBlockNeverWaitsOnTheBudget(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		source, budget := newNetwork(content), NewBudget(64<<20)
		budget.Take(64 << 20)
		trips := download(t, source, budget, func(n int) bool { return n < 40 })
		if _, peak, _ := source.counts(); trips != 40 || peak != 1 {
			t.Errorf("40 blocks took %d round trips, %d at once", trips, peak)
		}
	})
}

func TestStalledReaderGivesItsShareBackAndGoesOn(t *testing.T) {
	content, _ := large()
	synctest.Test(t, func(t *testing.T) {
		budget, blocks := NewBudget(256<<20), 0
		download(t, newNetwork(content), budget, func(n int) bool {
			if blocks = n; n == 100 {
				before := budget.Used()
				time.Sleep(3 * reviewEvery)
				if after := budget.Used(); before < firstWindow || after != 0 || budget.claims.clients.readers.Load() != 0 {
					t.Errorf("it held %d bytes, and after stalling %d", before, after)
				}
			}
			return true
		})
		if blocks != 1+16+512 {
			t.Errorf("read %d blocks", blocks)
		}
	})
}
