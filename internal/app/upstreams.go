package app

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/upstream"
)

// drainPoll is how often upstreams that were removed are looked at.
const drainPoll = time.Second

// upstreams keeps a fleet in step with the settings.
type upstreams struct {
	fleet  *fleet.Fleet
	opener fleet.Opener // with the settings in force
	lent   []*fleet.Upstream
	opened map[string]opened // by name

	closing  chan struct{}
	draining sync.WaitGroup
}

// An opened is an upstream, and all that it was made of.
type opened struct {
	*fleet.Upstream
	settings config.Upstream
	roots    *x509.CertPool
	ceiling  int
	timeout  time.Duration
}

func (o opened) sameAs(p opened) bool {
	return reflect.DeepEqual(o.settings, p.settings) && o.roots.Equal(p.roots) && o.ceiling == p.ceiling && o.timeout == p.timeout
}

// A lentStore belongs to the program that embeds the gateway.
type lentStore struct{ upstream.Store }

func (s lentStore) Unwrap() upstream.Store { return s.Store }
func (lentStore) Close() error             { return nil }

func openUpstreams(f *fleet.Fleet, opener fleet.Opener, lent map[string]upstream.Store) (*upstreams, error) {
	s, cfg := &upstreams{fleet: f, opener: opener, closing: make(chan struct{})}, opener.Config
	for name, store := range lent {
		if slices.ContainsFunc(cfg.Upstreams, func(u config.Upstream) bool { return u.Name == name }) {
			return nil, fmt.Errorf("a store and an upstream are both named %q", name)
		}
		s.lent = append(s.lent, opener.Limit(lentStore{store}, config.Upstream{Name: name, Concurrency: cfg.Concurrency}))
	}
	return s, s.apply(cfg)
}

// apply gives the fleet the upstreams and routers of cfg, or fails and leaves it
// as it is. An upstream that has not changed stays, with all that it has learned.
func (s *upstreams) apply(cfg config.Config) error {
	next, changed, err := s.compare(cfg)
	if err != nil {
		return err
	}
	opener := s.opener
	opener.Config = cfg
	opener.Config.Upstreams = changed
	fresh, err := opener.Open()
	if err != nil {
		return err
	}

	set := fresh
	set.Upstreams = slices.Clone(s.lent)
	for _, u := range cfg.Upstreams {
		o := next[u.Name]
		if o.Upstream == nil {
			o.Upstream, fresh.Upstreams = fresh.Upstreams[0], fresh.Upstreams[1:]
		}
		next[u.Name], set.Upstreams = o, append(set.Upstreams, o.Upstream)
	}
	gone := s.fleet.Swap(set)
	if !reflect.DeepEqual(cfg.Routers, s.opener.Config.Routers) {
		s.fleet.DropProviders()
	}
	gone.Upstreams = slices.DeleteFunc(slices.Clone(gone.Upstreams), func(u *fleet.Upstream) bool { return slices.Contains(set.Upstreams, u) })
	s.draining.Go(func() { s.drain(gone) })
	s.opener, s.opened = opener, next
	return nil
}

// compare returns what each upstream of cfg is to be made of, and which of them
// must be opened. The others are filled in, and have read their headers again.
func (s *upstreams) compare(cfg config.Config) (next map[string]opened, changed []config.Upstream, err error) {
	next = map[string]opened{}
	for _, u := range cfg.Upstreams {
		roots, badRoots := u.RootCAs()
		o := opened{settings: u, roots: roots, ceiling: fleet.Ceiling(cfg, u), timeout: cfg.RetrievalTimeout}
		switch old := s.opened[u.Name]; {
		case badRoots != nil:
			err = errors.Join(err, fmt.Errorf("upstream %s: %w", u.Name, badRoots))
		case old.sameAs(o):
			o, err = old, errors.Join(err, old.Reload())
		default:
			changed = append(changed, u)
		}
		next[u.Name] = o
	}
	return next, changed, err
}

// drain closes a set once its requests have ended. Those that were queued for it
// are still made.
func (s *upstreams) drain(gone fleet.Set) {
	defer gone.Close()
	for busy := true; busy; {
		select {
		case <-s.closing:
			return
		case <-time.After(drainPoll):
		}
		busy = slices.ContainsFunc(gone.Upstreams, func(u *fleet.Upstream) bool {
			state := u.Store.State()
			return state.InFlight+state.Searches > 0
		})
	}
}

func (s *upstreams) close(context.Context) {
	close(s.closing)
	s.draining.Wait()
	s.fleet.Close()
}
