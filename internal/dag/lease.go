package dag

// A Lease is a client's part of the Budget, for one that asks block by block and
// so has no walk. While it is open, it counts as a walk with the widest window.
// It is for one goroutine.
type Lease struct {
	budget *Budget
	client string
	claim  *claim // nil until it is used, and after Rest
	held   int64
}

// Lease returns a Lease that holds nothing.
func (b *Budget) Lease(client string) *Lease { return &Lease{budget: b, client: client} }

func (l *Lease) open() *claim {
	if l.claim == nil {
		l.claim = l.budget.claims.resize(l.client, 0, maxWindow)
	}
	return l.claim
}

// Share returns how much the client may hold, now that others read ahead too.
func (l *Lease) Share() int64 { return l.budget.share(l.open()) }

// Take claims n bytes if they are free and within the share.
func (l *Lease) Take(n int64) bool {
	if !l.budget.allows(l.open(), n) || !l.budget.Take(n) {
		return false
	}
	l.held += n
	l.claim.held.Add(n)
	return true
}

// Give returns n bytes.
func (l *Lease) Give(n int64) {
	if n > 0 {
		l.budget.Give(n)
		l.held -= n
		l.claim.held.Add(-n)
	}
}

// Rest leaves the client's share to the others, if nothing is held.
func (l *Lease) Rest() {
	if l.claim != nil && l.held == 0 {
		l.budget.claims.resize(l.client, maxWindow, 0)
		l.claim = nil
	}
}
