package pool

import "time"

// Resize changes the Options of these names, which must be positive. It stops no
// action that runs, and drops none that waits.
func (p *Pool) Resize(executors, depth int, timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opts.Executors, p.opts.Depth, p.opts.Timeout = executors, depth, timeout
	p.dispatch(time.Now())
}
