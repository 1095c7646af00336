package dag

import "sync/atomic"

// A Budget is the memory that all read-ahead in the process may hold.
type Budget struct {
	capacity int64
	used     atomic.Int64
	readers  atomic.Int64 // walks that are reading ahead
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(capacity int64) *Budget { return &Budget{capacity: capacity} }

// Take claims n bytes if they are free. It never waits.
func (b *Budget) Take(n int64) bool {
	if b.used.Add(n) > b.capacity {
		b.used.Add(-n)
		return false
	}
	return true
}

// Give returns n bytes.
func (b *Budget) Give(n int64) { b.used.Add(-n) }

// Used returns how many bytes are taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// share is the most that one walk may take. A part is left over for bundles
// and for walks that have yet to start.
func (b *Budget) share() int64 { return b.capacity * 3 / 4 / max(b.readers.Load(), 1) }
