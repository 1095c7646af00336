package retriever

import (
	"math"
	"time"

	"github.com/sluice-gateway/sluice/upstream"
)

// An Upstream is a named place to get blocks from.
type Upstream struct {
	Name  string
	Tier  int
	Store *upstream.LimitedStore
	// Local is asked before the others of its tier.
	Local bool
	// Cache is asked before all others, and its faults fail nothing.
	Cache bool
	// Close, if set, is called when a provider is no longer needed.
	Close func()
}

// Sources of one rank are asked together, and only if lower ranks do not serve.
const (
	cacheRank    = math.MinInt
	providerRank = math.MaxInt
)

func (u Upstream) rank() int {
	switch {
	case u.Cache:
		return cacheRank
	case u.Local:
		return 2 * u.Tier
	}
	return 2*u.Tier + 1
}

// A source is an Upstream and what has been learned about it.
type source struct {
	Upstream
	rank    int
	hitRate float64 // how often it had a root when that was unknown

	// Of a provider:
	url     string
	used    time.Time
	retired bool
}

func newSource(u Upstream, rank int) *source { return &source{Upstream: u, rank: rank, hitRate: 1} }

// guessed notes whether s had a root that it was asked for on a guess.
func (s *source) guessed(hit bool) {
	s.hitRate *= 0.9
	if hit {
		s.hitRate += 0.1
	}
}

// forgive moves the hit rate a little towards 1 with each new root, or a source
// that has missed a few would never be the first choice again.
func (s *source) forgive() { s.hitRate += (1 - s.hitRate) / 1000 }

// cost orders the sources that could serve a request: the time that a block
// takes, over the chance of getting one. A source that is due for its trial
// comes first, or it would never be taken back.
func (s *source) cost(state upstream.State, holder bool) float64 {
	if state.Health != upstream.Up {
		return 0
	}
	cost := (state.Latency + time.Millisecond).Seconds()
	if !holder {
		cost /= max(s.hitRate*s.hitRate*s.hitRate*s.hitRate, 1e-6)
	}
	return cost
}

const minPatience = 10 * time.Millisecond

// patience is how long nearly all of a source's answers take, or 0 if unknown.
func patience(state upstream.State) time.Duration {
	if state.Latency == 0 {
		return 0
	}
	return max(2*state.Latency, state.Latency+4*state.Deviation, minPatience)
}
