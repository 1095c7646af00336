package limiter_test

import (
	"container/heap"
	"math/rand/v2"
	"time"

	"github.com/sluice-gateway/sluice/limiter"
)

const (
	ms   = time.Millisecond
	kib  = 1 << 10
	mbit = 1e6 / 8
)

// conditions describe an upstream and the link to it at one moment.
type conditions struct {
	rtt       time.Duration
	rate      float64 // bytes a second, shared first come, first served
	sizes     []int   // of a block, one of these at random; 64 KiB if empty
	failing   float64 // share of requests
	missing   float64
	slow      float64 // share of requests that take 2 s more
	maxOpen   int     // refuses above this many, if set
	reconnect bool    // every request pays a round trip to connect
	idle      bool    // nobody asks for anything
}

// A world drives real limiters on virtual time, with unending demand.
type world struct {
	at       func(time.Duration) conditions
	limiters []*limiter.Limiter
	random   *rand.Rand
	now      time.Duration
	events   events
	linkFree time.Duration
	open     int

	result
}

type result struct {
	bytes, sent, refused int
	latency, unloaded    time.Duration // sums over good answers
}

func (r result) slowdown() float64 { return float64(r.latency) / float64(r.unloaded) }

type event struct {
	at time.Duration
	do func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (w *world) after(d time.Duration, do func()) { heap.Push(&w.events, event{w.now + d, do}) }

func (w *world) clock() time.Time { return time.Unix(1_800_000_007, 0).Add(w.now) }

// start puts demand on the first limiter after a wait, and on each other a gap later.
func (w *world) start(wait, gap time.Duration) {
	for i, l := range w.limiters {
		var tick func() // restarts demand after idleness
		tick = func() { w.fill(l); w.after(time.Second, tick) }
		w.after(wait+time.Duration(i)*gap, tick)
	}
}

// run returns what happened between now and until.
func (w *world) run(until time.Duration) result {
	w.result = result{}
	for w.now < until {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.do()
	}
	return w.result
}

func (w *world) fill(l *limiter.Limiter) {
	c := w.at(w.now)
	for !c.idle {
		p := l.TryAcquire(w.clock())
		if p == nil {
			return
		}
		if c.reconnect {
			w.after(c.rtt, func() { p.Begin(w.clock()); w.send(l, p, c) })
		} else {
			w.send(l, p, c)
		}
	}
}

func (w *world) send(l *limiter.Limiter, p *limiter.Permit, c conditions) {
	start := w.now
	finish := func(outcome limiter.Outcome) {
		p.Release(w.clock(), outcome)
		w.fill(l)
	}
	w.sent++
	rtt := time.Duration(float64(c.rtt) * (0.95 + 0.1*w.random.Float64()))
	switch luck := w.random.Float64(); {
	case c.maxOpen > 0 && w.open >= c.maxOpen:
		w.refused++
		w.after(rtt, func() { finish(limiter.Refused) })
		return
	case luck < c.failing:
		w.after(rtt, func() { finish(limiter.Failed) })
		return
	case luck < c.missing:
		w.after(ms, func() { finish(limiter.Ignored) })
		return
	case luck < c.slow:
		rtt += 2 * time.Second
	}
	size := 64 * kib
	if len(c.sizes) > 0 {
		size = c.sizes[w.random.IntN(len(c.sizes))]
	}
	transfer := time.Duration(float64(size) / c.rate * float64(time.Second))
	w.open++
	w.after(rtt, func() {
		w.linkFree = max(w.linkFree, w.now) + transfer
		w.after(w.linkFree-w.now, func() {
			w.open--
			w.bytes += size
			w.latency += w.now - start
			w.unloaded += rtt + transfer
			finish(limiter.Succeeded)
		})
	})
}
