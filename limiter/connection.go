package limiter

import "time"

const (
	// The initial limit and room are meant for a path on which connecting, and a
	// round trip, take up to nearby seconds. Each step of start-up costs several
	// of both, so a longer path skips the first, up to maxHeadStart times over.
	nearby       = 0.025
	maxHeadStart = 6.4
	// trainLength is how many answers in a row give a rate.
	trainLength = 6
)

// Connected tells of the connection that a request has got: the network's own round
// trip, or 0 if that is unknown, and whether it has carried an answer before. It
// returns how long to wait before Begin, which is less than an answer takes.
//
// It is optional. With it and Answered, an adaptive limit starts higher on a long
// path, and keeps the queue there from overflowing.
func (p *Permit) Connected(now time.Time, roundTrip time.Duration, reused bool) time.Duration {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.model == nil || p.connected || p.released {
		return 0
	}
	p.connected = true
	if l.stretch(roundTrip.Seconds(), now.Sub(p.start).Seconds()); l.path.buffer == nil {
		return 0
	}
	if p.warm = reused; reused { // a new connection says little about the path
		l.path.warm += p.size
	}
	if !reused || p.size < smallAnswer || !l.path.buffer.guards() {
		return 0
	}
	return l.path.buffer.pace(now, p.size)
}

// stretch takes in the length of the path and the time to connect, in seconds.
func (l *Limiter) stretch(roundTrip, setup float64) {
	switch {
	case roundTrip < minBase:
		l.path.buffer = nil
	case l.path.buffer != nil:
		l.path.buffer.roundTrip = roundTrip
	default:
		room := initialRoom * min(max(roundTrip/nearby, 1), maxHeadStart)
		l.path.buffer = &buffer{roundTrip: roundTrip, bound: max(room, l.path.room), slack: firstSlack}
		// More than TCP's and TLS's round trips went on something else, such as DNS.
		if headStart := min(setup, 2*roundTrip)/nearby - 1; headStart >= gain {
			l.path.train.crowded = true
			l.restart(initialLimit * min(headStart, maxHeadStart))
		}
	}
	l.model.buffer = l.path.buffer
}

// restart raises the limit that start-up begins from, unless it has moved on.
func (l *Limiter) restart(to float64) {
	m := l.model
	limit := min(int(to), m.ceiling)
	if m.phase == starting && len(m.history) == 0 && limit > l.limit {
		m.first, m.window = limit, newWindow(shortWindow, 0)
		l.move(limit, Startup)
		l.serveWaiting()
	}
}

// A train is the first large answers. Each begins with as much as a new connection
// may send, so how closely they follow each other gives the path's rate, or less.
// That is known two round trips before any of them has arrived.
type train struct {
	begun   []time.Time
	rate    float64
	crowded bool // by a head start, so that it may be far too slow
}

// gauge fits the start to the rate of the train.
func (l *Limiter) gauge(now time.Time, size float64) {
	t, b := &l.path.train, l.path.buffer
	if size <= smallAnswer || len(t.begun) == initialLimit || len(l.model.history) > 0 {
		return
	}
	if t.begun = append(t.begun, now); len(t.begun) < trainLength {
		return
	}
	spread := max(now.Sub(t.begun[len(t.begun)-trainLength]), time.Microsecond)
	t.rate = max(t.rate, (trainLength-1)*smallAnswer/spread.Seconds())
	holds := t.rate * b.roundTrip * (1 + firstSlack)
	l.restart(min(holds, b.bound) / size)
	// A server that takes its time may have spaced the answers itself.
	if prompt := b.least < slower*b.roundTrip; prompt && !t.crowded && len(t.begun) == initialLimit && holds < l.path.bytes {
		b.bound, b.full = max(holds, minEstimate*size), true
	}
}

// sound tells the buffer that p's answer has begun.
func (l *Limiter) sound(now time.Time, p *Permit) {
	b, wait := l.path.buffer, now.Sub(p.start).Seconds()
	if b == nil {
		return
	}
	b.glimpse(wait)
	if l.gauge(now, p.size); p.warm {
		b.sound(now, sounding{wait: wait, size: p.size, load: p.load.bytes, warm: l.path.warm, pressed: p.last})
	}
}

// arrived tells it that all of p's answer has come.
func (l *Limiter) arrived(now time.Time, p *Permit) {
	switch b := l.path.buffer; {
	case b == nil:
	case !p.warm:
		b.unkept++
	case !p.answered.IsZero():
		b.unkept = 0
		b.arrived(arrival{p.size, now.Sub(p.answered).Seconds()})
	}
}
