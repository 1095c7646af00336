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

// A line is some of a lane's New work. It tells a burst from an overload by
// time, as CoDel does: a burst's queue goes away by itself, and an overload's
// stays.
type line struct {
	waiting  int
	standing time.Time // since when it has not been empty
	refused  time.Time // when it was last cut short
}

func (l *line) add(n int, now time.Time) {
	if l.waiting == 0 {
		l.standing = now
	}
	l.waiting += n
}

func (l *line) shedding(now time.Time) bool { return now.Sub(l.refused) < calmTime }

func (l *line) overloaded(patience time.Duration, now time.Time) bool {
	return l.shedding(now) || now.Sub(l.standing) > patience
}

// admit decides on the New action that has just been queued. A burst may fill
// the whole depth. During an overload a longer queue would serve no more, only
// later, so an action is taken only if its turn comes within targetWait.
//
// Each client's line is judged by itself, and those that are not overloaded are
// then judged together. So one client's flood does not make an overload of
// another's burst.
func (p *Pool) admit(t *Ticket, now time.Time) *Refusal {
	l, c := t.lane, t.client
	if p.queued[New]+p.queued[FollowUp] > p.opts.Depth && !p.displace(c, now) {
		return l.refuse(QueueFull, now, p.opts.Timeout)
	}
	patience := burstTime
	if 2*len(l.queues[New]) > p.opts.Depth {
		patience /= 2 // or it would hold more than its clients wait for
	}
	patience = max(patience, t.action.Patience)

	alone := c.overloaded(patience, now)
	if !alone && !l.rest.overloaded(patience, now) {
		return nil
	}
	if l.drain.advance(now); l.place(c, alone, now) <= max(minQueue, int(l.drain.rate()*targetWait.Seconds())) {
		return nil
	}
	if alone {
		l.singleOut(c, now)
	} else {
		l.rest.refused = now
	}
	l.refused = now
	return l.refuse(Overloaded, now, p.opts.Timeout)
}

// displace makes room in a full queue for a client, at the cost of the last
// action of one that has more waiting even then.
func (p *Pool) displace(c *client, now time.Time) bool {
	var most *lane
	heaviest := c
	for _, l := range p.lanes {
		for _, other := range l.clients {
			if other.waiting > heaviest.waiting {
				most, heaviest = l, other
			}
		}
	}
	if most == nil {
		return false
	}
	var last *Ticket
	for _, t := range most.queues[New] {
		if t.client == heaviest && (last == nil || t.order > last.order) {
			last = t
		}
	}
	refusal := most.refuse(QueueFull, now, p.opts.Timeout)
	if p.withdraw(last, now); last.action.Expired != nil {
		go last.action.Expired(refusal) // Submit's caller may hold a lock that it takes
	}
	return true
}

func (l *lane) refuse(reason Reason, now time.Time, longest time.Duration) *Refusal {
	l.drain.advance(now)
	l.earn(perRefusal)
	wait := longest.Seconds()
	if rate := l.drain.rate(); rate > 0 {
		wait = min(wait, float64(len(l.queues[New]))/rate)
	}
	return &Refusal{Reason: reason, RetryAfter: time.Duration(wait * float64(time.Second))}
}

// A drain measures how fast a lane starts New work. Both its sums fade with
// time, and only time in which New work waited counts.
type drain struct {
	started, elapsed float64
	measured         time.Time
}

func (d *drain) advance(now time.Time) {
	passed := now.Sub(d.measured).Seconds()
	if passed <= 0 {
		return
	}
	fade := math.Exp(-passed / rateMemory.Seconds())
	d.started *= fade
	d.elapsed = d.elapsed*fade + rateMemory.Seconds()*(1-fade)
	d.measured = now
}

func (d *drain) rate() float64 {
	if d.elapsed == 0 {
		return 0
	}
	return d.started / d.elapsed
}
