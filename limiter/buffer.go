package limiter

import (
	"cmp"
	"slices"
	"time"
)

const (
	// firstSlack is the queue to aim for, as a part of the unloaded wait. Routers
	// hold a round trip's worth or less, so the model's gain would overflow them.
	firstSlack = 0.5
	// The most that one round lowers the bound, and raises it unless the rate
	// calls for more: until the path has been full, and from then on.
	ebb, surge, creep = 0.85, 1.25, 1.08
	// burst is the part of the bound that may be sent for at once.
	burst = 0.2

	minRound, maxRound = 8, 1024 // answers
	roundMemory        = 8
	arrivalMemory      = 32
	// After foreignAfter rounds that queued with too little in flight to cause it,
	// the queue is not ours.
	foreignAfter = 3
	// Waits of more than deepQueue round trips are the server's, or those of a
	// queue so deep that it does not overflow. The model handles both.
	deepQueue = 3
	// After maxUnkept answers in a row on new connections, the server keeps none.
	maxUnkept = 128
)

// A buffer keeps the queue on a long path short of overflowing. A connection that
// loses a flight of packets stands still for many round trips, and so does the
// reader who needs its answer next.
//
// The model cannot see that queue: slow start and sharing stretch whole answers,
// so that its base may be ten round trips. The wait for their first bytes grows
// only with the queue, and shows it within one. Times are in seconds.
type buffer struct {
	roundTrip float64
	bound     float64 // on the bytes in flight
	spare     float64 // that may be in flight whatever the model says
	full      bool    // whether the path has ever been
	deep      bool    // whether recent waits exceed deepQueue
	unkept    int

	// These start afresh after a probe.
	least float64 // wait
	best  float64 // rate
	slack float64

	calm, queued, foreign int // rounds in a row

	opened    time.Time
	soundings []sounding // of this round
	rounds    []round    // the latest last
	arrivals  []arrival
	paced     time.Time // when what has been sent for will have had its time
}

// A sounding is an answer that has begun.
type sounding struct {
	wait, size float64
	load       float64 // the bytes in flight when it was asked for
	warm       float64 // those in flight now on connections whose speed has shown
	pressed    bool    // whether it took the last room
}

// An arrival is a whole answer, and how long it took once it had begun.
type arrival struct{ size, seconds float64 }

// A round sums up the soundings of about a round trip.
type round struct {
	wait, load, warm float64
	answers, waits   float64 // how many, and the sum of theirs
	bytes, seconds   float64
	pressed          bool
}

func (r round) rate() float64 { return r.bytes / r.seconds }

// guards reports whether there is a buffer, and waits tell it what it needs to know.
func (b *buffer) guards() bool { return b != nil && !b.deep && b.unkept < maxUnkept }

// glimpse takes in a wait from before the first round, which may itself queue.
func (b *buffer) glimpse(wait float64) {
	if len(b.rounds) == 0 {
		b.least = max(min(wait, cmp.Or(b.least, wait)), b.roundTrip)
	}
}

// sound takes in an answer, and at the end of a round moves the bound.
func (b *buffer) sound(now time.Time, s sounding) {
	if b.opened.IsZero() {
		b.opened = now
		return
	}
	b.soundings = append(b.soundings, s)
	n, elapsed := len(b.soundings), now.Sub(b.opened).Seconds()
	if n < minRound || elapsed < b.roundTrip && n < maxRound {
		return
	}
	// The lower quartile, since a queue delays all answers, and a server only some.
	wait := quantile(b.soundings, 0.25, func(s sounding) float64 { return s.wait })
	r := round{wait: max(wait, b.roundTrip), warm: s.warm, answers: float64(n), seconds: max(elapsed, b.roundTrip)}
	for _, s := range b.soundings {
		r.load, r.pressed = r.load+s.load/r.answers, r.pressed || s.pressed
		r.bytes, r.waits = r.bytes+s.size, r.waits+s.wait
	}
	b.opened, b.soundings, b.rounds = now, b.soundings[:0], recall(b.rounds, r, roundMemory)
	b.steer(r)
}

func (b *buffer) arrived(a arrival) { b.arrivals = recall(b.arrivals, a, arrivalMemory) }

// steer moves the bound by the latest round.
func (b *buffer) steer(r round) {
	var recent round
	for _, r := range b.rounds {
		recent.bytes, recent.seconds = recent.bytes+r.bytes, recent.seconds+r.seconds
		recent.answers, recent.waits, recent.wait = recent.answers+r.answers, recent.waits+r.waits, recent.wait+r.wait*r.answers
	}
	b.least, b.best = max(min(r.wait, cmp.Or(b.least, r.wait)), b.roundTrip), max(b.best, recent.rate())
	if b.deep = recent.waits/recent.answers > deepQueue*b.roundTrip; b.deep {
		b.bound, b.spare = max(b.bound, r.load), 0
		return
	}
	// Some answers wait longer than others, and take room meanwhile, but not on the path.
	uneven := max((recent.waits-recent.wait)/recent.answers-b.least/4, 0)
	queue := r.wait/b.least - 1
	largest := quantile(b.arrivals, 1, func(a arrival) float64 { return a.size })
	// With fewer answers than this, the path idles while one recovers from a loss.
	fewest := minEstimate * largest

	if queue > b.slack {
		b.calm, b.queued, b.spare = 0, b.queued+1, 0
		// A full path delivers. One round that did not was a hiccup at either end.
		if r.pressed && largest > smallAnswer && (b.queued > 1 || r.rate() > ebb*b.best) {
			b.yield(r, queue, fewest)
		}
	} else {
		b.queued, b.foreign, b.spare = 0, 0, fewest
		b.press(r, queue)
	}
	b.bound = max(b.bound, recent.rate()*(b.least+uneven)*(1+b.slack), fewest)

	// At first only the latest rate counts, and it should double. Answers that are
	// slow without a queue are so for their connections' sake, and need more room.
	if !b.full && queue < b.slack/2 && r.bytes >= minRound*largest {
		body := quantile(b.arrivals, 0.5, func(a arrival) float64 { return a.seconds })
		b.bound = max(b.bound, r.rate()/(1+queue)*max(gain*b.least, (1+b.slack)*b.least+body))
	}
}

// yield lowers the bound after a round that queued for too long.
func (b *buffer) yield(r round, queue, fewest float64) {
	b.bound, b.full = min(b.bound, r.load)*max((1+b.slack)/(1+queue), ebb), true
	if r.load > max(b.best*b.least*(1+b.slack/2), fewest) {
		b.foreign = 0
	} else if b.foreign++; b.foreign >= foreignAfter {
		// A server's mood or other people's traffic: to yield would never end it.
		b.slack = surge*(1+queue) - 1
	}
}

// press raises the bound after rounds that filled it and left room in the queue.
// New connections will bring more than they do yet, so they do not count.
func (b *buffer) press(r round, queue float64) {
	step, patience := surge, 1
	if b.full {
		step, patience = creep, 3
	}
	if r.warm < b.bound*ebb {
		b.calm = 0
	} else if b.calm++; b.calm > patience {
		b.bound *= 1 + (step-1)*(1-queue/b.slack)
	}
}

// renew is told that a probe has just shown the path without a queue.
func (b *buffer) renew() {
	b.least, b.best, b.slack = quantile(b.rounds, 0, func(r round) float64 { return r.wait }), 0, firstSlack
}

// pace returns how long to hold a request back. A connection with an open window
// sends a whole answer at once, so requests that leave together, as they do when
// a reader has been held up, would overflow the path at any bound.
func (b *buffer) pace(now time.Time, size float64) time.Duration {
	trip := max(b.least, b.roundTrip) * float64(time.Second)
	if earliest := now.Add(-time.Duration(burst * trip)); b.paced.Before(earliest) {
		b.paced = earliest
	}
	delay := min(max(b.paced.Sub(now), 0), time.Duration(trip))
	b.paced = now.Add(min(b.paced.Sub(now), delay) + time.Duration(min(size/b.bound, 1)*trip))
	return delay
}

// recall appends to the latest n.
func recall[T arrival | round](latest []T, next T, n int) []T {
	return append(latest[max(len(latest)+1-n, 0):], next)
}

// quantile is 0 where there are no values.
func quantile[T arrival | round | sounding](all []T, q float64, value func(T) float64) float64 {
	if len(all) == 0 {
		return 0
	}
	values := make([]float64, len(all))
	for i, one := range all {
		values[i] = value(one)
	}
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}
