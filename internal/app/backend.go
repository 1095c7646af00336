package app

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/cache"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/retriever"
	"github.com/sluice-gateway/sluice/metrics"
	"github.com/sluice-gateway/sluice/pool"
	"github.com/sluice-gateway/sluice/upstream"
)

const (
	minExecutors = 20
	sharedName   = "shared-cache"
)

// A backend is all that lies behind the HTTP API: caches, pool and upstreams.
type backend struct {
	cfg     config.Config
	log     *slog.Logger
	metrics *metrics.Metrics
	*closers

	blocks    *retriever.Retriever
	budget    *dag.Budget
	pool      *pool.Pool
	memory    *cache.Memory
	disk      *cache.Disk
	behind    *cache.Behind
	events    *metrics.Recorder
	upstreams []retriever.Upstream
	fixed     map[string]bool // by name, the upstreams that do not adapt
	reloads   []func() error
}

func openBackend(cfg config.Config, log *slog.Logger, m *metrics.Metrics, c *closers) (*backend, error) {
	b := &backend{
		cfg: cfg, log: log, metrics: m, closers: c, fixed: map[string]bool{},
		budget: dag.NewBudget(cfg.ReadaheadMemory), memory: cache.NewMemory(cfg.Cache.Memory),
	}
	b.onClose(func(context.Context) { b.memory.Close() })
	b.pool = pool.Start(pool.Options{
		Executors: cmp.Or(cfg.Workers, executorsFor(cfg)), Depth: cfg.Queue.Depth, Timeout: cfg.Queue.Timeout,
		OnStart: func(kind pool.Kind, waited time.Duration) { m.QueueWait(kind.String(), waited) },
	})
	for _, u := range cfg.Upstreams {
		if err := b.addUpstream(u); err != nil {
			return nil, fmt.Errorf("upstream %s (GATEWAY_UPSTREAMS or GATEWAY_UPSTREAM_<i>_URL): %w", u.Name, err)
		}
	}
	if err := b.openDisk(); err != nil {
		return nil, fmt.Errorf("GATEWAY_CACHE_DIR: %w", err)
	}
	share, err := b.openShared()
	if err != nil {
		return nil, fmt.Errorf("GATEWAY_CACHE_SHARED: %w", err)
	}
	b.openRecorder()

	b.blocks = retriever.New(retriever.Options{
		Upstreams: b.upstreams, Routers: b.openRouters(), NewProvider: b.newProvider,
		Pool: b.pool, Budget: b.budget, Memory: b.memory, Disk: b.disk, Share: share, Events: b.events,
		Timeout: cfg.RetrievalTimeout, MaxResponses: cfg.MaxResponses,
	})
	b.onClose(b.blocks.Close)
	return b, nil
}

// executorsFor adds up the ceilings, so that executors are never what is short.
// Providers together count as one upstream.
func executorsFor(cfg config.Config) (n int) {
	for _, u := range cfg.Upstreams {
		n += ceiling(cfg, u)
	}
	if len(cfg.Routers.URLs) > 0 {
		n += ceiling(cfg, config.Upstream{Concurrency: cfg.Concurrency})
	}
	return max(n, minExecutors)
}

func (b *backend) openDisk() (err error) {
	if b.cfg.Cache.Dir == "" {
		return nil
	}
	if b.disk, err = cache.OpenDisk(cache.DiskOptions{Dir: b.cfg.Cache.Dir, Capacity: b.cfg.Cache.Disk, Log: b.log}); err != nil {
		return err
	}
	b.onClose(func(context.Context) {
		if err := b.disk.Close(); err != nil {
			b.log.Warn("closing the disk cache", "error", err.Error())
		}
	})
	return nil
}

// openShared adds the shared cache as an upstream, and returns how to write to it.
func (b *backend) openShared() (func(block.Block), error) {
	if b.cfg.Cache.Shared == "" {
		return nil, nil
	}
	store, err := upstream.NewS3(upstream.S3Options{URL: b.cfg.Cache.Shared, MaxConns: b.cfg.ConcurrencyMax})
	if err != nil {
		return nil, err
	}
	b.behind = cache.NewBehind(cache.BehindOptions{Put: store.Put, Log: b.log})
	b.onClose(func(ctx context.Context) {
		b.behind.Close(ctx)
		store.Close()
	})
	shared := b.limit(store, config.Upstream{Name: sharedName, Concurrency: b.cfg.Concurrency})
	shared.Cache = true
	b.upstreams = append(b.upstreams, shared)
	return b.behind.Put, nil
}

func (b *backend) openRecorder() {
	events := b.cfg.Events
	if events.URL == "" {
		return
	}
	b.events = metrics.NewRecorder(metrics.RecorderOptions{URL: events.URL, Capacity: events.Capacity, Drop: events.Drop, Log: b.log})
	b.onClose(func(ctx context.Context) {
		if err := b.events.Close(ctx); err != nil {
			b.log.Error("events were not delivered", "error", err.Error())
		}
	})
}

// state gathers what the metrics read at each scrape.
func (b *backend) state() metrics.State {
	queue, counts := b.pool.State(), b.blocks.Stats()
	s := metrics.State{
		Queued: map[string]int{}, Executors: queue.Executors, BusyExecutors: queue.Busy,
		OpenResponses: counts.OpenResponses, Hedges: counts.Hedges, Retries: counts.Retries,
		ReadAheadBytes: b.budget.Used(), ReadAheadCapacity: b.cfg.ReadaheadMemory,
		Caches: []metrics.CacheState{cacheState("memory", b.memory.Stats())},
	}
	for kind, n := range queue.Queued {
		s.Queued[kind.String()] = n
	}
	for _, u := range b.upstreams {
		s.Upstreams = append(s.Upstreams, upstreamState(u, !b.fixed[u.Name]))
	}
	for _, u := range counts.Providers {
		s.Upstreams = append(s.Upstreams, upstreamState(u, b.cfg.Concurrency == config.Adaptive))
	}
	if b.disk != nil {
		s.Caches = append(s.Caches, cacheState("disk", b.disk.Stats()))
	}
	if b.behind != nil {
		s.SharedDropped = b.behind.Dropped()
		s.Caches = append(s.Caches, cacheState("shared", cache.Stats{Hits: counts.SharedHits, Misses: counts.SharedMisses}))
	}
	if b.events != nil {
		events := b.events.Stats()
		s.EventsQueued, s.EventsDropped = events.Queued, events.Dropped
	}
	return s
}

func cacheState(tier string, s cache.Stats) metrics.CacheState {
	return metrics.CacheState{Tier: tier, Hits: s.Hits, Misses: s.Misses, Bytes: s.Bytes, Capacity: s.Capacity}
}

func upstreamState(u retriever.Upstream, adaptive bool) metrics.UpstreamState {
	s := u.Store.State()
	if u.Local {
		s.Limit = 0
	}
	return metrics.UpstreamState{
		Name: u.Name, Tier: u.Tier, Adaptive: adaptive, Health: string(s.Health),
		Limit: s.Limit, InFlight: s.InFlight, Searches: s.Searches, Throughput: s.Throughput, BaseLatency: s.BaseLatency,
	}
}
