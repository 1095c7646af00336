// Package admission decides whether a response may begin, by the work that it
// brings. It takes no lock and reads no clock.
//
// Responses that wait for an upstream share it evenly, so each that is let in
// slows all the others. Past some number, more work gets no more done, and only
// leaves every client to give up halfway.
package admission

import (
	"time"

	"github.com/sluice-gateway/sluice/internal/dag"
)

// In an overload a response is let in if it can be done within a moment, and then
// at a brisk pace. Where the upstream is too slow for that, it may have minRivals,
// which are enough to keep the upstream busy.
const (
	moment    = 0.3 // seconds
	briskPace = 30  // blocks a second
	minRivals = 7

	// burstFactor is how much longer it may take when there is no overload.
	burstFactor = 16
	// farLarger is how many times a response's work makes another a long download.
	farLarger = 16
)

// A Response is one client's claim on the upstreams.
type Response struct {
	Client string
	Work   dag.Work // that is left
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

// allowed returns how much of others' work may go before the end of a response,
// where so much is done in a second.
func allowed(work, rate dag.Work) dag.Work {
	return max(minRivals*work, rate*(moment+work/briskPace))
}

// excess returns how much more work than most would be done for rivals before r
// ended, were nothing else to arrive.
//
// Under even sharing a rival gets as much as r does, unless it ends first, and a
// client gets no more than r's client. Long downloads count for at most half of
// what is allowed: to refuse small responses would not make those any shorter.
func excess(r Response, rivals []Response, most dag.Work) dag.Work {
	type sums struct{ near, long dag.Work }
	clients := map[string]sums{}
	for _, rival := range rivals {
		c := clients[rival.Client]
		if rival.Work > farLarger*r.Work {
			c.long += r.Work
		} else {
			c.near += min(rival.Work, r.Work)
		}
		clients[rival.Client] = c
	}
	own := clients[r.Client]
	share := own.near + own.long + r.Work

	var all sums
	for _, c := range clients {
		part := min(share/(c.near+c.long), 1)
		all.near, all.long = all.near+c.near*part, all.long+c.long*part
	}
	return all.near + min(all.long, most/2) - most
}
