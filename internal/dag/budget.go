package dag

import "sync/atomic"

// A Budget is the memory that all responses in the process may take for reading
// ahead, and for what they hold besides the block that they are sending.
type Budget struct {
	capacity int64
	used     atomic.Int64

	claims   claims
	holdings holdings
	nodes    nodeCache
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(capacity int64) *Budget {
	return &Budget{
		capacity: capacity,
		claims:   claims{byClient: map[string]*claim{}},
		holdings: holdings{limit: max(capacity/4*3, minHoldings), byClient: map[string]int64{}, nodes: map[nodeKey]*heldNode{}},
		nodes:    newNodeCache(),
	}
}

// Take claims n bytes if they are free. It never waits.
func (b *Budget) Take(n int64) bool {
	if b.used.Add(n) > b.room() {
		b.used.Add(-n)
		return false
	}
	return true
}

// Give returns n bytes.
func (b *Budget) Give(n int64) { b.used.Add(-n) }

// Used returns how many bytes are taken.
func (b *Budget) Used() int64 { return b.used.Load() + b.holdings.total.Load() }

// room is what open responses leave for reading ahead, which they can do without.
func (b *Budget) room() int64 { return max(b.capacity-b.holdings.total.Load(), 0) }
