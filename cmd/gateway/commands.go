package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/app"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/daemon"
	"github.com/sluice-gateway/sluice/internal/demo"
	"github.com/sluice-gateway/sluice/internal/handover"
)

func serve(ctx context.Context) error { return run(ctx, environment(), func(*daemon.Gateway) {}) }

// run serves until ctx ends, and calls started once it is listening.
func run(ctx context.Context, environ []string, started func(*daemon.Gateway)) error {
	hangups, upgrades := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(upgrades, syscall.SIGUSR2)
	signal.Ignore(syscall.SIGPIPE) // the reader of the log may leave with the first process
	predecessor, err := handover.Inherit()
	if err != nil {
		return err
	}
	gateway, err := daemon.Start(daemon.Options{
		Environ: environ, Output: os.Stderr, Version: buildVersion(), Upgrades: upgrades, Predecessor: predecessor,
		Fit: func(cfg *config.Config, log *slog.Logger) { fitMemory(cfg, tuneMemory(log), log) },
	})
	if err != nil {
		return err
	}
	go func() {
		for range hangups {
			_, _ = gateway.Reload() // which logs the result
		}
	}()
	started(gateway)
	return gateway.Run(ctx)
}

func runDemo(ctx context.Context) error {
	d := demo.Start()
	defer d.Close()
	return run(ctx, d.Environ(os.Environ()), func(g *daemon.Gateway) { go d.Play(ctx, os.Stdout, g.URL, g.AdminURL) })
}

func check(ctx context.Context) error {
	cfg, warnings, err := config.Load(environment())
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, "WARN", warning)
	}
	if err = cmp.Or(err, cfg.RequireSource()); err != nil {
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

// environment returns the process's own. It then adds to it what the settings
// file sets for libraries, which look nowhere else.
func environment() []string {
	own := os.Environ()
	for name, value := range config.NewSource(own).Others() {
		_ = os.Setenv(name, value) // the file's syntax allows no name or value that it refuses
	}
	return own
}
