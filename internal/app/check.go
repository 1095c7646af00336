package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/internal/retriever"
	"github.com/sluice-gateway/sluice/upstream"
)

const checkTimeout = 10 * time.Second

// emptyFile is the empty raw block. Any answer for it shows a store to be alive.
var emptyFile = cid.MustParse("bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku")

// A finding is one line of the report.
type finding struct {
	subject   string
	offers    string
	roundTrip time.Duration
	err       error
}

// Check tries all that the settings name, and writes a line for each. It opens
// no port and writes no cache, so it can run beside a gateway.
func Check(ctx context.Context, cfg config.Config, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	checks := checksFor(ctx, cfg)
	findings := make([]finding, len(checks))
	var done sync.WaitGroup
	for i, check := range checks {
		done.Go(func() { findings[i] = check() })
	}
	done.Wait()

	faults := 0
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "settings\tok\t")
	for _, f := range findings {
		switch {
		case f.err != nil:
			faults++
			fmt.Fprintf(table, "%s\tFAULT\t%v\n", f.subject, f.err)
		case f.roundTrip > 0:
			fmt.Fprintf(table, "%s\tok\t%s; round trip %v\n", f.subject, f.offers, f.roundTrip.Round(10*time.Microsecond))
		default:
			fmt.Fprintf(table, "%s\tok\t%s\n", f.subject, f.offers)
		}
	}
	if err := table.Flush(); err != nil || faults == 0 {
		return err
	}
	return fmt.Errorf("%d of %d checks failed", faults, len(findings))
}

func checksFor(ctx context.Context, cfg config.Config) (checks []func() finding) {
	upstreams := cfg.Upstreams
	if shared, err := url.Parse(cfg.Cache.Shared); err == nil && cfg.Cache.Shared != "" {
		upstreams = append(upstreams[:len(upstreams):len(upstreams)], config.Upstream{Name: retriever.SharedName, URL: shared})
	}
	for _, u := range upstreams {
		checks = append(checks, func() finding { return checkUpstream(ctx, cfg, u) })
	}
	for _, base := range cfg.Routers.URLs {
		checks = append(checks, func() finding {
			router, start := fleet.NewRouter(base), time.Now()
			defer router.Close()
			_, err := router.Providers(ctx, emptyFile)
			return finding{router.Name, "providers", time.Since(start), err}
		})
	}
	if len(cfg.Denylist) > 0 || cfg.Allowlist != "" {
		checks = append(checks, func() finding {
			lists, err := openLists(cfg, slog.New(slog.DiscardHandler))
			lists.Close()
			return finding{subject: "lists", offers: "every line is valid", err: err}
		})
	}
	if dir := cfg.Cache.Dir; dir != "" {
		checks = append(checks, func() finding { return checkCacheDir(dir) })
	}
	return checks
}

func checkUpstream(ctx context.Context, cfg config.Config, u config.Upstream) finding {
	f := finding{subject: "upstream " + u.Name, offers: "raw blocks"}
	store, err := fleet.OpenStore(cfg, u)
	if f.err = err; err != nil {
		return f
	}
	defer store.Close()
	if gateway, ok := store.(*upstream.HTTPStore); ok {
		var formats []string
		formats, f.roundTrip, f.err = gateway.Probe(ctx)
		f.offers = strings.Join(formats, " and ")
		return f
	}
	start := time.Now()
	if _, err := store.Get(ctx, emptyFile); !errors.Is(err, block.ErrNotFound) {
		f.err = err
	}
	f.roundTrip = time.Since(start)
	return f
}

func checkCacheDir(dir string) finding {
	f := finding{subject: "disk cache", offers: "the folder exists"}
	switch info, err := os.Stat(dir); {
	case errors.Is(err, os.ErrNotExist):
		f.offers = "the folder will be created"
	case err != nil:
		f.err = err
	case !info.IsDir():
		f.err = fmt.Errorf("%s is not a folder", dir)
	}
	return f
}
