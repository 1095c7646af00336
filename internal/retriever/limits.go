package retriever

import (
	"maps"
	"slices"
	"time"
)

// SetLimits changes Options.Timeout and Options.MaxResponses. It also plans each
// fetch again, since the upstreams may have changed with them.
func (r *Retriever) SetLimits(timeout time.Duration, maxResponses int) {
	r.mu.Lock()
	defer r.unlock()
	r.opts.Timeout, r.opts.MaxResponses = timeout, maxResponses
	for _, f := range slices.Collect(maps.Values(r.fetches)) {
		r.advance(f)
	}
}

func (r *Retriever) timeout() time.Duration {
	r.mu.Lock()
	defer r.unlock()
	return r.opts.Timeout
}
