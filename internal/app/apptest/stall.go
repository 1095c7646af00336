package apptest

import (
	"context"
	"sync/atomic"
	"time"
)

// stallTime is half of the time after which a gateway takes a request to hang.
const stallTime = 500 * time.Millisecond

// A pulse notices when the process does not get to run.
type pulse struct {
	last    atomic.Pointer[time.Time]
	stalled atomic.Bool
}

func (p *pulse) beat() {
	now := time.Now()
	if last := p.last.Load(); last != nil && now.Sub(*last) > stallTime {
		p.stalled.Store(true)
	}
	p.last.Store(&now)
}

func (p *pulse) run(ctx context.Context) {
	for {
		p.beat()
		select {
		case <-ctx.Done():
			return
		case <-time.After(stallTime / 10):
		}
	}
}

// Stalled reports whether the machine has stood still while the gateway ran. The
// gateway cannot tell that from an upstream that hangs, and is right to ask
// again or elsewhere, so an exact count of requests holds only if it has not.
func (g *Gateway) Stalled() bool {
	g.pulse.beat()
	return g.pulse.stalled.Load()
}
