package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/app"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/demo"
)

// load reads the settings, and returns the logger that they describe.
func load(environ []string) (config.Config, *slog.Logger, error) {
	cfg, warnings, err := config.Load(environ)
	options := &slog.HandlerOptions{Level: cfg.Log.Level}
	log := slog.New(slog.NewTextHandler(os.Stderr, options))
	if cfg.Log.JSON {
		log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	for _, warning := range warnings {
		log.Warn(warning)
	}
	if err == nil {
		err = cfg.RequireSource()
	}
	return cfg, log, err
}

func serve(ctx context.Context) error { return run(ctx, os.Environ(), func(*app.Gateway) {}) }

// run serves until ctx ends, and calls started once it is listening.
func run(ctx context.Context, environ []string, started func(*app.Gateway)) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	cfg, log, err := load(environ)
	if err != nil {
		return err
	}
	fitMemory(&cfg, tuneMemory(log), log)
	gateway, err := app.Start(cfg, log, buildVersion())
	if err != nil {
		return err
	}
	go func() {
		for range hangups {
			gateway.Reload()
		}
	}()
	started(gateway)
	return gateway.Run(ctx)
}

func runDemo(ctx context.Context) error {
	d := demo.Start()
	defer d.Close()
	return run(ctx, d.Environ(os.Environ()), func(g *app.Gateway) { go d.Play(ctx, os.Stdout, g.URL, g.AdminURL) })
}

func check(ctx context.Context) error {
	cfg, _, err := load(os.Environ())
	if err != nil {
		return err
	}
	var samples []cid.Cid
	for _, arg := range os.Args[2:] {
		c, err := cid.Decode(strings.Trim(strings.TrimPrefix(arg, "/ipfs/"), "/"))
		if err != nil {
			return fmt.Errorf("%q is not a CID: %w", arg, err)
		}
		samples = append(samples, c)
	}
	return app.Check(ctx, cfg, os.Stdout, samples...)
}

// health is for a container's health check, where there is no curl.
func health(context.Context) error {
	cfg, _, err := config.Load(os.Environ())
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(cfg.AdminListen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{}} // with no proxy
	res, err := client.Get("http://" + net.JoinHostPort(host, port) + "/readyz")
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("not ready: %s", res.Status)
	}
	return nil
}
