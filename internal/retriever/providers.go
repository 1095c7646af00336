package retriever

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/upstream"
)

const (
	maxProviders     = 64
	providersPerRoot = 8 // for each router, so that none crowds out another
	providerIdle     = 5 * time.Minute
	maxLookups       = 128
	lookupTimeout    = 15 * time.Second
	// sweepEvery new providers, the trails let go of those that were retired.
	sweepEvery = 1024
)

// providers are the upstreams that routers have found. Each is named for its
// place here, so that strangers choose neither the text nor the number of
// metric labels.
type providers [maxProviders]*source

// provider returns the source for a URL, or nil if there is no room for it.
func (r *Retriever) provider(base *url.URL, now time.Time) *source {
	address, place := base.String(), -1
	for i, s := range r.providers {
		switch {
		case s == nil:
			if place < 0 || r.providers[place] != nil {
				place = i
			}
		case s.url == address:
			s.used = now
			return s
		case s.idle() && (place < 0 || r.providers[place] != nil && s.used.Before(r.providers[place].used)):
			place = i
		}
	}
	if place < 0 {
		return nil
	}
	r.providers.retire(place)
	if r.providersMade++; r.providersMade%sweepEvery == 0 {
		r.trails.each((*trail).dropRetired)
	}
	s := newSource(r.opts.NewProvider("provider-"+strconv.Itoa(place), base), providerRank)
	s.url, s.used = address, now
	r.providers[place] = s
	return s
}

func (s *source) idle() bool {
	state := s.Store.State()
	return state.InFlight+state.Searches == 0
}

func (p *providers) retire(i int) {
	if s := p[i]; s != nil {
		s.retired, p[i] = true, nil
		s.Close()
	}
}

func (p *providers) retireIdle(now time.Time, idle time.Duration) {
	for i, s := range p {
		if s != nil && now.Sub(s.used) >= idle {
			p.retire(i)
		}
	}
}

// routing is what the routers have said of a root. Often only roots are
// announced, so a root's providers are asked for all of its blocks.
type routing struct {
	providers  []*source
	routerSaid []routerAnswer
	asked      time.Time
	pending    int
	waiting    []*fetch
}

type routerAnswer struct {
	name string
	err  error
}

// sourcesFor returns the sources that may have a root's blocks, by rank.
func (r *Retriever) sourcesFor(t *trail) []*source {
	if len(t.providers) == 0 {
		return r.sources
	}
	t.dropRetired()
	return slices.Concat(r.sources, t.providers)
}

// dropRetired forgets the providers that had to make room for others. Until the
// routers are asked again, nobody can say that they lack a block.
func (t *trail) dropRetired() {
	if t.drop(func(s *source) bool { return s.retired }) {
		t.asked = time.Time{}
		t.routerSaid = append(t.routerSaid, routerAnswer{"providers", upstream.ErrSearchesFull})
	}
}

// drop forgets some providers, and reports whether there were any.
func (t *trail) drop(unwanted func(*source) bool) bool {
	before := len(t.providers)
	t.providers = slices.DeleteFunc(t.providers, unwanted)
	t.notes = slices.DeleteFunc(t.notes, func(n note) bool {
		return n.source.rank == providerRank && !slices.Contains(t.providers, n.source)
	})
	return len(t.providers) < before
}

func (r *Retriever) hasRoomForProvider(t *trail) bool {
	return len(t.providers) < providersPerRoot*len(r.opts.Routers)
}

// route asks the routers about f's root, and reports whether f is to wait.
func (r *Retriever) route(f *fetch, now time.Time) bool {
	t := f.trail
	if len(r.opts.Routers) == 0 {
		return false
	}
	if !f.routed && t.pending == 0 && now.Sub(t.asked) > missLife {
		r.lookUp(t, f.refusable)
	}
	f.routed = true
	if t.pending > 0 && !slices.Contains(t.waiting, f) {
		t.waiting = append(t.waiting, f)
	}
	return t.pending > 0
}

func (r *Retriever) lookUp(t *trail, refusable bool) {
	t.routerSaid = nil
	if refusable && r.lookups >= maxLookups {
		t.routerSaid = []routerAnswer{{"routers", upstream.ErrSearchesFull}}
		return
	}
	if !r.hasRoomForProvider(t) { // those that are still announced come back
		t.drop(func(s *source) bool { return !t.heldBy(s) || s.Store.State().Health == upstream.Down })
	}
	r.lookups++
	t.pending = len(r.opts.Routers)
	for _, router := range r.opts.Routers {
		go func() {
			ctx, cancel := context.WithTimeout(r.ctx, lookupTimeout)
			defer cancel()
			found, err := router.Providers(ctx, t.root)
			r.lookedUp(t, router, found, err)
		}()
	}
}

func (r *Retriever) lookedUp(t *trail, router Router, found []*url.URL, err error) {
	r.mu.Lock()
	defer r.unlock()
	now := time.Now()
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w (no provider speaks HTTP)", block.ErrNotFound)
	}
	for _, base := range found {
		if !r.hasRoomForProvider(t) || r.ctx.Err() != nil {
			break
		}
		if s := r.provider(base, now); s == nil {
			err = upstream.ErrSearchesFull
		} else if !slices.Contains(t.providers, s) {
			t.providers = append(t.providers, s)
		}
	}
	if err != nil {
		t.routerSaid = append(t.routerSaid, routerAnswer{router.Name, err})
	}
	waiting := t.waiting
	t.waiting = nil
	if t.pending--; t.pending == 0 {
		t.asked = now
		r.lookups--
	}
	for _, f := range waiting {
		r.advance(f)
	}
}
