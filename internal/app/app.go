// Package app puts a gateway together from its settings, and runs it.
package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/internal/admin"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/denylist"
	"github.com/sluice-gateway/sluice/internal/names"
	"github.com/sluice-gateway/sluice/internal/pressure"
	"github.com/sluice-gateway/sluice/internal/server"
	"github.com/sluice-gateway/sluice/metrics"
	"github.com/sluice-gateway/sluice/proxy"
)

// flushTimeout is how long events and cache writes may take after draining.
const flushTimeout = 10 * time.Second

// A Gateway is a gateway that is listening.
type Gateway struct {
	// URL and AdminURL are where it listens.
	URL, AdminURL string

	cfg      config.Config
	log      *slog.Logger
	metrics  *metrics.Metrics
	lists    *denylist.Lists
	backend  *backend
	content  *server.Server
	admin    *http.Server
	failed   chan error
	draining atomic.Bool
	closers
}

// Start opens all that the settings name, and starts to serve.
func Start(cfg config.Config, log *slog.Logger, version string) (_ *Gateway, err error) {
	g := &Gateway{cfg: cfg, log: log, metrics: metrics.New(version), failed: make(chan error, 2)}
	defer func() {
		if err != nil {
			g.closeAll(context.Background())
		}
	}()
	if g.lists, err = openLists(cfg, log); err != nil {
		return nil, err
	}
	g.onClose(func(context.Context) { g.lists.Close() })
	if g.backend, err = openBackend(cfg, log, g.metrics, &g.closers); err != nil {
		return nil, err
	}
	g.metrics.Watch(func() metrics.State {
		state := g.backend.state()
		state.FailingLists = g.lists.Failing()
		return state
	})

	content, err := g.listen("GATEWAY_LISTEN", cfg.Listen)
	if err != nil {
		return nil, err
	}
	operations, err := g.listen("GATEWAY_ADMIN_LISTEN", cfg.AdminListen)
	if err != nil {
		return nil, err
	}
	g.URL, g.AdminURL = "http://"+content.Addr().String(), "http://"+operations.Addr().String()
	g.serveContent(content)
	g.serveAdmin(operations, version)
	log.Info("serving", "content", g.URL, "admin", g.AdminURL, "upstreams", len(cfg.Upstreams), "version", version)
	return g, nil
}

func openLists(cfg config.Config, log *slog.Logger) (*denylist.Lists, error) {
	lists, err := denylist.Open(denylist.Options{Deny: cfg.Denylist, Allow: cfg.Allowlist, Log: log})
	switch {
	case errors.Is(err, denylist.ErrDenylist):
		return nil, fmt.Errorf("GATEWAY_DENYLIST: %w", err)
	case err != nil:
		return nil, fmt.Errorf("GATEWAY_ALLOWLIST: %w", err)
	}
	return lists, nil
}

func (g *Gateway) listen(variable, address string) (net.Listener, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	g.onClose(func(context.Context) { l.Close() })
	return l, nil
}

func (g *Gateway) serveContent(l net.Listener) {
	cfg, blocks := g.cfg, g.backend.blocks
	resolver := names.New(names.Options{Records: blocks.Records, Fixed: cfg.DNSLinkMap, DNSServers: cfg.DNSServers, Log: g.log})
	g.onClose(func(context.Context) { resolver.Close() })
	handler := proxy.New(proxy.Options{
		Blocks: blocks, Budget: g.backend.budget, Lists: g.lists, Metrics: g.metrics, Log: g.log,
		Names:          resolver,
		SubdomainHosts: cfg.SubdomainHosts,
		DNSLinkHosts:   slices.AppendSeq(slices.Clone(cfg.DNSLinkHosts), maps.Keys(cfg.DNSLinkMap)),
		TrustedProxies: cfg.TrustedProxies,
		ClientHeader:   cfg.ClientHeader,
		TrustlessOnly:  cfg.TrustlessOnly,
		AccessLog:      cfg.Log.Access,
	})
	monitor, stopWatching := pressure.Watch()
	g.onClose(func(context.Context) { stopWatching() })
	g.content = server.New(l, server.Options{
		Handler: handler, Express: handler.Express, ClientTimeout: cfg.ClientTimeout, Pressure: monitor, Log: g.log,
	})
	go func() { g.failed <- g.content.Serve() }()
}

func (g *Gateway) serveAdmin(l net.Listener, version string) {
	handler := admin.New(admin.Options{Metrics: g.metrics, Version: version, Ready: func() bool { return !g.draining.Load() }})
	g.admin = &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
	g.onClose(func(context.Context) {
		g.admin.Close()
		handler.Close()
	})
	go func() { g.failed <- g.admin.Serve(l) }()
}

// Reload reads the credential files and the lists again. What cannot be read
// stays as it was.
func (g *Gateway) Reload() {
	if err := errors.Join(g.backend.reloadHeaders(), g.lists.Reload()); err != nil {
		g.log.Error("reload failed in part, and that part stays as it was", "error", err.Error())
		return
	}
	g.log.Info("reloaded credentials and lists")
}

// Run serves until ctx ends, lets open responses finish, and closes everything.
func (g *Gateway) Run(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
	case err = <-g.failed:
	}
	g.draining.Store(true)
	g.log.Info("draining", "timeout", g.cfg.ShutdownTimeout)
	drain, cancel := context.WithTimeout(context.Background(), g.cfg.ShutdownTimeout)
	defer cancel()
	if g.content.Shutdown(drain) != nil {
		g.log.Warn("broke off the responses that were still open")
	}

	flush, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	g.closeAll(flush)
	g.log.Info("stopped")
	return err
}

// closers are what must be closed, in the order in which it was opened.
type closers []func(context.Context)

func (c *closers) onClose(do func(context.Context)) { *c = append(*c, do) }

func (c closers) closeAll(ctx context.Context) {
	for _, do := range slices.Backward(c) {
		do(ctx)
	}
}
