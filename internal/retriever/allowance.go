package retriever

import "time"

// Hedges and retries are paid for out of one allowance, which a block's first
// request earns as it goes to an upstream: one that is refused at the door earns
// nothing. Together they add at most a fifth to the load on the upstreams, so
// they cannot multiply an overload. The trickle keeps a lone download going.
const (
	retryCost = 5
	hedgeCost = 12

	maxAllowance = 300
	trickle      = 25 // a second
)

type allowance struct {
	balance float64
	at      time.Time
}

func (a *allowance) earn() { a.balance = min(a.balance+1, maxAllowance) }

func (a *allowance) spend(cost float64, now time.Time) bool {
	a.balance, a.at = min(a.balance+trickle*now.Sub(a.at).Seconds(), maxAllowance), now
	if a.balance < cost {
		return false
	}
	a.balance -= cost
	return true
}
