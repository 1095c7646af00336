package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"

	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/retriever"
	"github.com/sluice-gateway/sluice/limiter"
	"github.com/sluice-gateway/sluice/upstream"
)

// localExecutors is what a file upstream, which has no limit, adds to the pool.
const localExecutors = 64

type closableStore interface {
	upstream.Store
	io.Closer
}

func isLocal(u config.Upstream) bool { return u.URL != nil && u.URL.Scheme == "file" }

func ceiling(cfg config.Config, u config.Upstream) int {
	switch {
	case isLocal(u):
		return localExecutors
	case u.Concurrency > 0:
		return u.Concurrency
	}
	return cfg.ConcurrencyMax
}

// openStore returns the store for an upstream, by the scheme of its URL.
func openStore(cfg config.Config, u config.Upstream) (closableStore, error) {
	switch u.URL.Scheme {
	case "file":
		return upstream.OpenFile(u.URL.Path)
	case "s3":
		return upstream.NewS3(upstream.S3Options{URL: u.URL.String(), MaxConns: ceiling(cfg, u)})
	}
	header, err := u.Header()
	if err != nil {
		return nil, err
	}
	return upstream.NewHTTP(upstream.HTTPOptions{URL: u.URL, Header: header, MaxConns: ceiling(cfg, u)}), nil
}

func (b *backend) addUpstream(u config.Upstream) error {
	store, err := openStore(b.cfg, u)
	if err != nil {
		return err
	}
	b.onClose(func(context.Context) { store.Close() })
	if gateway, ok := store.(*upstream.HTTPStore); ok {
		b.reloads = append(b.reloads, func() error {
			header, err := u.Header()
			if err != nil {
				return fmt.Errorf("upstream %s: %w", u.Name, err)
			}
			gateway.SetHeader(header)
			return nil
		})
	}
	b.upstreams = append(b.upstreams, b.limit(store, u))
	b.fixed[u.Name] = u.Concurrency > 0 || isLocal(u)
	return nil
}

func (b *backend) reloadHeaders() (err error) {
	for _, reload := range b.reloads {
		err = errors.Join(err, reload())
	}
	return err
}

// limit puts a LimitedStore around a store, and has it report what it does.
func (b *backend) limit(store upstream.Store, u config.Upstream) retriever.Upstream {
	series := b.metrics.Upstream(u.Name)
	opts := upstream.LimitedOptions{
		Fixed: u.Concurrency, Max: b.cfg.ConcurrencyMax, Requests: u.Rate.Requests, Per: u.Rate.Per,
		OnFree: b.pool.Wake, OnRequest: series.Request,
		OnChange: func(c limiter.Change) {
			series.LimitChanged(c.From, c.To, string(c.Reason))
			b.log.Debug("limit changed", "upstream", u.Name, "from", c.From, "to", c.To, "reason", c.Reason)
		},
		OnHealth: func(health upstream.Health, cause error) {
			if cause == nil {
				b.log.Info("upstream taken back", "upstream", u.Name)
			} else {
				b.log.Warn("upstream set aside", "upstream", u.Name, "health", health, "cause", cause.Error())
			}
		},
	}
	if isLocal(u) {
		opts.Fixed = math.MaxInt32
	}
	return retriever.Upstream{Name: u.Name, Tier: u.Tier, Local: isLocal(u), Store: upstream.NewLimited(store, opts)}
}

// newProvider makes an upstream of a stranger's address. It gets no credentials.
func (b *backend) newProvider(name string, base *url.URL) retriever.Upstream {
	u := config.Upstream{Name: name, Concurrency: b.cfg.Concurrency}
	store := upstream.NewHTTP(upstream.HTTPOptions{URL: base, MaxConns: ceiling(b.cfg, u), PublicOnly: !b.cfg.Routers.AllowPrivate})
	b.log.Debug("provider found", "upstream", name, "host", base.Host)
	provider := b.limit(store, u)
	provider.Close = func() { store.Close() }
	return provider
}

func (b *backend) openRouters() (routers []retriever.Router) {
	for _, base := range b.cfg.Routers.URLs {
		router := newRouter(base)
		b.onClose(func(context.Context) { router.Close() })
		routers = append(routers, router)
	}
	return routers
}

func newRouter(base *url.URL) retriever.Router {
	credentials := http.Request{Header: http.Header{}}
	if password, _ := base.User.Password(); base.User != nil {
		credentials.SetBasicAuth(base.User.Username(), password)
	}
	return retriever.Router{Name: "router " + base.Host, Router: upstream.NewRouter(upstream.HTTPOptions{URL: base, Header: credentials.Header})}
}
