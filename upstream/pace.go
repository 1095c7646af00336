package upstream

import (
	"math"
	"time"
)

const (
	blindSpan  = 256 << 10 // until an answer has shown how far the upstream is
	firstSpan  = 2 << 20   // until the link has been measured
	maxSpan    = 4 << 20
	scarceSpan = 8 << 20 // where it is requests that are rationed

	// On a long path, an answer is one burst of packets that the routers must hold,
	// and after a loss it crawls while the reader waits. But each costs both ends
	// CPU. So a part is a usual block, unless that makes too few or too many.
	fewestParts, mostParts              = 8, 96
	minPathPart, usualPart, maxPathPart = 64 << 10, 256 << 10, 512 << 10

	minSpanTime = 10 * time.Millisecond
	rateMemory  = 16 << 20 // bytes over which the transfer rate fades
	minMeasured = 1 << 20
)

// pace keeps what an upstream's answers show of its speed.
type pace struct {
	latency, deviation time.Duration // smoothed, as TCP smooths its round trip
	roundTrip          time.Duration // the shortest recent wait for headers
	distance           time.Duration // the network's own round trip, or 0 if unknown
	delivered          bool          // whether any block has arrived

	// The transfer rate is bytes/seconds. Only time in which a body was
	// arriving counts, and it counts once however many were.
	bytes, seconds float64
	lastArrival    time.Time
}

func (p *pace) took(d time.Duration) {
	if p.latency == 0 {
		p.latency, p.deviation = d, d/4
		return
	}
	p.deviation += ((d - p.latency).Abs() - p.deviation) / 8
	p.latency += (d - p.latency) / 8
}

// connected notes the round trip of a connection's handshake. One that is longer
// than known has probably queued.
func (p *pace) connected(distance time.Duration, reused bool) {
	switch {
	case p.distance == 0 || distance < p.distance:
		p.distance = distance
	case !reused:
		p.distance += (distance - p.distance) / 256
	}
}

func (p *pace) headersAfter(d time.Duration) {
	if p.roundTrip == 0 || d < p.roundTrip {
		p.roundTrip = d
	} else {
		p.roundTrip += (d - p.roundTrip) / 1024
	}
}

// arrived notes n bytes of a body that were on their way from since until now.
func (p *pace) arrived(n int, since, now time.Time) {
	if since.Before(p.lastArrival) {
		since = p.lastArrival
	}
	fade := math.Exp(-float64(n) / rateMemory)
	p.bytes = p.bytes*fade + float64(n)
	p.seconds = p.seconds*fade + max(now.Sub(since).Seconds(), 0)
	p.lastArrival = now
}

// span is how much one CAR should bring: a quarter of what the link holds. The
// limiter then has several requests to steer with, and a small request never
// queues behind more than it would behind raw blocks. A long path has its limiter's
// word for what it holds.
func (p *pace) span(pathBytes int64) int64 {
	switch {
	case pathBytes > 0:
		part := min(max(usualPart, pathBytes/mostParts), pathBytes/fewestParts)
		return min(max(part, minPathPart), maxPathPart)
	case p.roundTrip == 0 && !p.delivered:
		return blindSpan
	case p.bytes < minMeasured || p.seconds == 0:
		return firstSpan
	}
	return int64(min(p.bytes/p.seconds*max(p.roundTrip/4, minSpanTime).Seconds(), maxSpan))
}
