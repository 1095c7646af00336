package app

import (
	"context"
	"runtime/debug"

	"github.com/sluice-gateway/sluice/internal/tend"
)

// Warm fetches all that lies below a path into the caches.
func (a *App) Warm(ctx context.Context, p tend.Path, progress *tend.Progress) (report []string, err error) {
	return a.caches().Warm(ctx, p, progress)
}

// Purge erases all that lies below a path from the caches.
func (a *App) Purge(ctx context.Context, p tend.Path, progress *tend.Progress) (report []string, err error) {
	return a.caches().Purge(ctx, p, progress)
}

// Forget drops what memory still holds after a purge: the responses that are kept
// for repeating, and the pages of the blocks that have been let go.
func (a *App) Forget() {
	a.mu.Lock()
	a.renewHandler()
	a.mu.Unlock()
	debug.FreeOSMemory()
}

func (a *App) caches() *tend.Caches {
	a.mu.Lock()
	defer a.mu.Unlock()
	b := a.backend
	return &tend.Caches{
		Memory: b.memory, Disk: b.disk, Shared: b.bucket, Behind: b.behind,
		Blocks: b.blocks, Fleet: &b.fleet, Budget: b.budget, Names: a.names, Lists: a.lists,
	}
}
