package app

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/internal/config"
)

const credentialsPoll = 500 * time.Millisecond

// watchCredentials follows the upstreams' files of headers and certificates,
// until stop is called. It compares their contents, which notices a new version
// however it came: in place, by a rename, or by the link that Kubernetes swaps.
func (a *App) watchCredentials() (stop func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	applied := a.cfg.Credentials()
	seen := applied
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for tick := time.Tick(credentialsPoll); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			// A version must last for two looks, or it may be half written.
			now := a.credentials()
			if maps.Equal(now, seen) && !maps.Equal(now, applied) {
				applied = now
				a.renewCredentials()
			}
			seen = now
		}
	})
	return func(context.Context) {
		cancel()
		watcher.Wait()
	}
}

func (a *App) credentials() config.Credentials {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.cfg.Credentials()
}

func (a *App) renewCredentials() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.backend.upstreams.apply(a.cfg); err != nil {
		a.log.Error("cannot read a credential file; its last good version stays in force", "error", err.Error())
		return
	}
	a.log.Info("credentials loaded")
}
