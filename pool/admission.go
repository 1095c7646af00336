package pool

import (
	"math"
	"time"
)

const (
	// burstTime is how long a queue may stand before it counts as an overload.
	burstTime = 700 * time.Millisecond
	// targetWait is how long New work waits during an overload.
	targetWait = 80 * time.Millisecond
	// minQueue waits however slowly a lane drains, so that it never idles.
	minQueue = 4
	// calmTime without a refusal ends an overload.
	calmTime = time.Second
	// rateMemory is the time constant of the drain rate.
	rateMemory = 500 * time.Millisecond
)

// A Reason says why New work was refused.
type Reason string

// The reasons for a refusal.
const (
	QueueFull  Reason = "queue_full"    // Options.Depth actions wait already
	Overloaded Reason = "overload"      // the queue stays long, and is being cut short
	TimedOut   Reason = "queue_timeout" // it waited for Options.Timeout
)

// A Refusal is the error for New work that will not be run.
type Refusal struct {
	Reason Reason
	// RetryAfter is how long the queue needs to drain at its measured rate.
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return "refused: " + string(r.Reason) }

// admission tells a burst from an overload by time, as CoDel does: a burst's
// queue goes away by itself, and an overload's stays. A burst may fill the
// whole depth. During an overload a longer queue would serve no more, only
// later, so it is kept to what drains within targetWait.
type admission struct {
	standing time.Time // since when New work has been waiting without a break
	refused  time.Time // when it was last refused

	// The drain rate is drained/elapsed. Both fade with time, and only time in
	// which New work waited counts.
	drained, elapsed float64
	measured         time.Time
}

// admit decides on the New action that has just been queued in l.
func (p *Pool) admit(l *lane, now time.Time) *Refusal {
	l.advance(now)
	if p.queued[New]+p.queued[FollowUp] > p.opts.Depth {
		return l.refuse(QueueFull, now, p.opts.Timeout)
	}
	patience := burstTime
	if 2*len(l.queues[New]) > p.opts.Depth {
		patience /= 2 // or it would hold more than its clients wait for
	}
	overloaded := l.shedding(now) || now.Sub(l.standing) > patience
	if overloaded && len(l.queues[New]) > max(minQueue, int(l.rate()*targetWait.Seconds())) {
		l.refused = now
		return l.refuse(Overloaded, now, p.opts.Timeout)
	}
	return nil
}

func (l *lane) refuse(reason Reason, now time.Time, longest time.Duration) *Refusal {
	l.advance(now)
	wait := longest.Seconds()
	if rate := l.rate(); rate > 0 {
		wait = min(wait, float64(len(l.queues[New]))/rate)
	}
	return &Refusal{Reason: reason, RetryAfter: time.Duration(wait * float64(time.Second))}
}

func (a *admission) shedding(now time.Time) bool { return now.Sub(a.refused) < calmTime }

func (a *admission) queueBegan(now time.Time) { a.standing, a.measured = now, now }

func (a *admission) advance(now time.Time) {
	passed := now.Sub(a.measured).Seconds()
	if passed <= 0 {
		return
	}
	fade := math.Exp(-passed / rateMemory.Seconds())
	a.drained *= fade
	a.elapsed = a.elapsed*fade + rateMemory.Seconds()*(1-fade)
	a.measured = now
}

func (a *admission) rate() float64 {
	if a.elapsed == 0 {
		return 0
	}
	return a.drained / a.elapsed
}
