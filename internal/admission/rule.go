// Package admission decides whether a response may begin, by the work that it
// brings. It takes no lock and reads no clock.
//
// Responses that wait for an upstream share it, so each that is let in
// slows all the others. Past some number, more work gets no more done, and only
// leaves every client to give up halfway.
package admission

import (
	"time"

	"github.com/sluice-gateway/sluice/internal/dag"
)

// A response finds room if it can be done within a moment, and then at a brisk pace.
// Where the upstream is too slow for that, there is room for minRivals all the same.
const (
	moment    = 250 * time.Millisecond
	briskPace = 30 // blocks a second
	minRivals = 6

	// A burst may take far more than the room, since it ends. In an overload half
	// of it keeps the upstream as busy, and each response is done in half the time.
	burstFactor    = 24
	overloadFactor = 0.5
)

// A Response is one client's claim on the upstreams.
type Response struct {
	Client string
	Work   dag.Work // in all
}

// A Load describes the upstreams that would serve a response.
type Load struct {
	// Rivals are the responses that wait for them.
	Rivals []Response
	Capacity
	// Starting says that a limit is still climbing, so that the capacity is unknown.
	Starting bool
	// Latency is how long they take for a first block.
	Latency time.Duration
}

// crowd returns how many would share with r in its class, and between how many
// classes the upstreams would be divided. No client gets more than r's does, so
// none counts for more responses than that has.
func crowd(r Response, rivals []Response) (sharing, divisor float64) {
	var present [classes]bool
	own, clients := classOf(r.Work), map[string]float64{}
	for _, rival := range rivals {
		if c := classOf(rival.Work); c == own {
			clients[rival.Client]++
		} else if !present[c] {
			present[c] = true
			divisor++
		}
	}
	for _, theirs := range clients {
		sharing += min(theirs, clients[r.Client]+1)
	}
	return sharing, divisor + 1
}

// room returns how many may share with a response, where its class gets so much
// done in a second.
func room(work dag.Work, rate float64, latency time.Duration) float64 {
	inTime := (moment + latency).Seconds() + float64(work)/briskPace
	return max(minRivals, rate*inTime/float64(work))
}
