package plan

import "time"

const (
	retryCost = 5
	hedgeCost = 12

	maxAllowance  = 300
	trickle       = 25 // a second, which keeps a lone download going
	allowancePoll = 100 * time.Millisecond
)

// An Allowance pays for hedges and retries. Each block earns one as its first
// request goes to an upstream, so together they add at most a fifth to the load,
// and cannot multiply an overload. The zero value is a full one.
type Allowance struct {
	used float64
	at   time.Time
}

// Earned returns the Allowance after one more first request.
func (a Allowance) Earned() Allowance { return Allowance{max(a.used-1, 0), a.at} }

// After returns the Allowance once a step has been paid for.
func (a Allowance) After(do Action, now time.Time) Allowance {
	used := max(a.used-trickle*now.Sub(a.at).Seconds(), 0)
	switch do {
	case Retry:
		used += retryCost
	case Hedge, Repeat:
		used += hedgeCost
	}
	return Allowance{used, now}
}

func (a Allowance) covers(do Action, now time.Time) bool {
	return a.After(do, now).used <= maxAllowance
}
