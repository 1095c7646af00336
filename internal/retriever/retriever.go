// Package retriever gets blocks for responses: from a cache, else by joining a
// fetch under way, else from the upstreams by way of the pool.
//
// A fetch is the wish for one block, shared by all who want it. An attempt is
// one request to one upstream, and may serve many fetches. Whenever something
// happens to a fetch, advance decides what to try next.
package retriever

import (
	"cmp"
	"context"
	"net/url"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/cache"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/metrics"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

// Options configure a Retriever. Pool, Memory, Budget and Timeout are required.
type Options struct {
	Upstreams []Upstream
	Routers   []Router
	// NewProvider makes an upstream of what a router found. It must be quick.
	NewProvider func(name string, base *url.URL) Upstream

	Pool   *pool.Pool
	Budget *dag.Budget
	Memory *cache.Memory
	Disk   *cache.Disk
	// Share, if set, is given each block that came over the network.
	Share  func(block.Block)
	Events *metrics.Recorder

	// Timeout is the longest wait for one block.
	Timeout time.Duration
	// MaxResponses, if positive, bounds the open responses that use upstreams.
	MaxResponses int
}

// A Router is a named source of providers.
type Router struct {
	Name string
	*upstream.Router
}

// A Retriever is safe for concurrent use.
type Retriever struct {
	opts      Options
	sources   []*source // the configured ones, by rank
	diskReads chan struct{}
	ctx       context.Context // of all requests: none belongs to one client
	stop      context.CancelFunc

	// mu guards the rest, and all fetches, attempts, trails and sessions. It
	// comes before the pool's lock, and is never held while a want is answered.
	mu            sync.Mutex
	afterward     []func()
	fetches       map[string]*fetch   // by block key
	bundles       map[string]*attempt // by the block key of their selection's root
	trails        recent[*trail]
	misses        recent[miss]
	providers     providers
	providersMade int
	lookups       int
	serial        int64
	extra         allowance
	stats         Stats
}

// New returns a Retriever.
func New(opts Options) *Retriever {
	r := &Retriever{
		opts:      opts,
		diskReads: make(chan struct{}, 2*runtime.GOMAXPROCS(0)),
		fetches:   map[string]*fetch{},
		bundles:   map[string]*attempt{},
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	for _, u := range opts.Upstreams {
		r.sources = append(r.sources, newSource(u, u.rank()))
	}
	slices.SortStableFunc(r.sources, func(a, b *source) int { return cmp.Compare(a.rank, b.rank) })
	return r
}

// Close ends the requests under way, and closes the providers. It waits, until
// ctx ends, for the open sessions to record their last events.
func (r *Retriever) Close(ctx context.Context) {
	r.stop()
	for r.Stats().OpenResponses > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	r.mu.Lock()
	defer r.unlock()
	r.providers.retireIdle(time.Now(), 0)
}

// unlock releases mu, and then does what had to wait for that.
func (r *Retriever) unlock() {
	afterward := r.afterward
	r.afterward = nil
	r.mu.Unlock()
	for _, do := range afterward {
		do()
	}
}

// Stats are a Retriever's counts.
type Stats struct {
	OpenResponses            int
	Hedges, Retries          uint64
	SharedHits, SharedMisses uint64
	// Providers are the upstreams that routers have found and that are in use.
	Providers []Upstream
}

// Stats returns the counts so far.
func (r *Retriever) Stats() Stats {
	r.mu.Lock()
	defer r.unlock()
	r.providers.retireIdle(time.Now(), providerIdle)
	stats := r.stats
	for _, s := range r.providers {
		if s != nil {
			stats.Providers = append(stats.Providers, s.Upstream)
		}
	}
	return stats
}
