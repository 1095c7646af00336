// Package daemon runs a gateway as a process: it listens, reloads and drains.
package daemon

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/internal/admin"
	"github.com/sluice-gateway/sluice/internal/app"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/pressure"
	"github.com/sluice-gateway/sluice/internal/server"
	"github.com/sluice-gateway/sluice/metrics"
)

// flushTimeout is how long events and cache writes may take after draining.
const flushTimeout = 10 * time.Second

// Options configure a Gateway.
type Options struct {
	// Environ holds the settings, in the form of os.Environ.
	Environ []string
	// Output receives the log.
	Output  io.Writer
	Version string
	// Fit, if set, fits the settings to the machine each time that they are read.
	Fit func(*config.Config, *slog.Logger)
}

// A Gateway is a gateway that is listening.
type Gateway struct {
	// URL and AdminURL are where it listens.
	URL, AdminURL string

	opts     Options
	source   *config.Source
	cfg      atomic.Pointer[config.Config]
	changing sync.Mutex // held for a reload
	style    logStyle
	log      *slog.Logger
	metrics  *metrics.Metrics
	app      *app.App
	content  *server.Server
	admin    *http.Server
	failed   chan error
	draining atomic.Bool
	closers  []func(context.Context) // in the order of opening
}

// Start reads the settings, opens all that they name, and starts to serve.
func Start(opts Options) (_ *Gateway, err error) {
	g := &Gateway{opts: opts, source: config.NewSource(opts.Environ), metrics: metrics.New(opts.Version), failed: make(chan error, 2)}
	defer func() {
		if err != nil {
			g.close(context.Background())
		}
	}()
	cfg, warnings, err := g.source.Load()
	g.style.set(cfg.Log)
	g.log = g.style.logger(opts.Output)
	g.warn(warnings)
	if err = cmp.Or(err, cfg.RequireSource()); err != nil {
		return nil, err
	}
	g.fit(&cfg)
	g.cfg.Store(&cfg)
	if g.app, err = app.Open(cfg, app.Options{Log: g.log, Metrics: g.metrics}); err != nil {
		return nil, err
	}
	g.onClose(g.app.Close)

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
	g.serveAdmin(operations)
	g.log.Info("serving", "content", g.URL, "admin", g.AdminURL, "upstreams", len(cfg.Upstreams), "version", opts.Version)
	return g, nil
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
	monitor, stopWatching := pressure.Watch()
	g.onClose(func(context.Context) { stopWatching() })
	g.content = server.New(l, server.Options{
		Handler: g.app, Express: g.app.Express, ClientTimeout: g.settings().ClientTimeout, Pressure: monitor, Log: g.log,
	})
	go func() { g.failed <- g.content.Serve() }()
}

func (g *Gateway) serveAdmin(l net.Listener) {
	handler := admin.New(admin.Options{
		Metrics: g.metrics, Version: g.opts.Version, Tasks: g.tasks(), Token: g.token,
		Ready: func() bool { return !g.draining.Load() },
	})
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

// Run serves until ctx ends, lets open responses finish, and closes everything.
func (g *Gateway) Run(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
	case err = <-g.failed:
	}
	g.draining.Store(true)
	cfg := g.settings()
	g.log.Info("draining", "delay", cfg.ShutdownDelay, "timeout", cfg.ShutdownTimeout)
	time.Sleep(cfg.ShutdownDelay)
	drain, cancel := context.WithTimeout(context.Background(), cfg.ShutdownTimeout)
	defer cancel()
	if g.content.Shutdown(drain) != nil {
		g.log.Warn("broke off the responses that were still open")
	}

	flush, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	g.close(flush)
	g.log.Info("stopped")
	return err
}

func (g *Gateway) onClose(do func(context.Context)) { g.closers = append(g.closers, do) }

func (g *Gateway) close(ctx context.Context) {
	for _, do := range slices.Backward(g.closers) {
		do(ctx)
	}
}
