// Package limiter bounds how many requests are in flight, either at a fixed
// number or at one that follows what the other side can take, the way TCP BBR
// sizes its window. It never reads a clock or starts a goroutine: every call
// is told the time.
//
// The idea of a BBR-style limit around a store comes from desync.
package limiter

import (
	"sync"
	"time"
)

// An Outcome is what a finished request says about the other side's capacity.
type Outcome int

const (
	// Ignored says nothing: a miss, or a request that its caller gave up.
	Ignored Outcome = iota
	// Succeeded is a good answer, whose latency may be measured.
	Succeeded
	// Failed is an error that too much load may have caused.
	Failed
	// Refused is the other side saying that it has too much to do.
	Refused
)

// A Reason says why a limit changed.
type Reason string

// The reasons for a change.
const (
	Startup  Reason = "startup"  // doubling has not slowed answers yet
	Estimate Reason = "estimate" // twice the best throughput times the base latency
	Probe    Reason = "probe"    // lowered briefly to measure the base latency
	Strain   Reason = "strain"   // halved after failures or refusals
)

// A Change is one move of an adaptive limit.
type Change struct {
	From, To int
	Reason   Reason
}

// Options configure an adaptive Limiter. The zero value is usable.
type Options struct {
	// Max is the ceiling of the limit. The default is 256.
	Max int
	// OnChange, if set, is told of every change, in order. It runs with the
	// Limiter locked, so it must be quick and must not call back.
	OnChange func(Change)
}

// A Limiter hands out permits up to its limit. It is safe for concurrent use.
type Limiter struct {
	mu       sync.Mutex
	limit    int
	inFlight int
	begun    int    // permits in flight whose Begin has been called
	ended    int    // permits released so far
	model    *model // nil for a fixed limit
	onChange func(Change)
}

// NewFixed returns a Limiter that always allows n requests, and at least one.
func NewFixed(n int) *Limiter {
	return &Limiter{limit: max(n, 1)}
}

// NewAdaptive returns a Limiter that starts at 10 and finds its own limit.
func NewAdaptive(opts Options) *Limiter {
	if opts.Max <= 0 {
		opts.Max = defaultMax
	}
	return &Limiter{limit: min(initialLimit, opts.Max), model: newModel(opts.Max), onChange: opts.OnChange}
}

// State is a Limiter at one moment.
type State struct {
	Limit, InFlight int
	// Throughput, in requests a second, and BaseLatency are the two estimates
	// that an adaptive limit rests on. They are zero until measured.
	Throughput  float64
	BaseLatency time.Duration
}

// State returns the limit, its use and its grounds.
func (l *Limiter) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := State{Limit: l.limit, InFlight: l.inFlight}
	if l.model != nil {
		s.Throughput = l.model.throughput()
		s.BaseLatency = time.Duration(l.model.base * float64(time.Second))
	}
	return s
}

// A Permit is the right to have one request in flight.
type Permit struct {
	limiter  *Limiter
	start    time.Time
	load     int     // requests under way when this one began
	passed   int     // requests that ended while it ran, itself included
	setup    int     // permits that were still setting up then
	window   *window // the window that measures this request, if one does
	halvings int     // how often the limit had been halved before it
	begun    bool
	released bool
}

// TryAcquire returns a permit, or nil if the limit is reached.
func (l *Limiter) TryAcquire(now time.Time) *Permit {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inFlight >= l.limit {
		return nil
	}
	l.inFlight++
	p := &Permit{limiter: l, start: now, load: l.inFlight, passed: -l.ended}
	if m := l.model; m != nil {
		p.halvings = m.halvings
		// Only a request that takes the last slot shows what the limit does.
		if l.inFlight == l.limit && m.window.enlist(now) {
			p.window = m.window
		}
	}
	return p
}

// Begin restarts the request's clock, so that setting up a connection is not
// taken for latency. Call it for every request of a Limiter or for none.
func (p *Permit) Begin(now time.Time) {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.begun || p.released {
		return
	}
	p.begun = true
	l.begun++
	p.start, p.load, p.setup, p.passed = now, l.begun, l.inFlight-l.begun, -l.ended
}

// Release frees the slot. Calls after the first do nothing.
func (p *Permit) Release(now time.Time, outcome Outcome) {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.released {
		return
	}
	p.released = true
	l.inFlight--
	l.ended++
	p.passed += l.ended
	if p.begun {
		l.begun--
	}
	if l.model == nil {
		return
	}
	if to, reason := l.model.observe(now, l.limit, p, outcome); to != l.limit {
		change := Change{From: l.limit, To: to, Reason: reason}
		l.limit = to
		if l.onChange != nil {
			l.onChange(change)
		}
	}
}
