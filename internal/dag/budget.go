package dag

import "sync/atomic"

// A Budget is the memory that all read-ahead in the process may hold.
type Budget struct {
	capacity int64
	used     atomic.Int64
	readers  atomic.Int64 // walks that are reading ahead
	windows  atomic.Int64 // their sizes, added up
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

// share is the most that a walk with the given window may take. A quarter of
// the budget is left for bundles and for walks that have yet to start. Half of
// the rest is split evenly, so that a new walk gets going, and half by the size
// of the windows, so that many slow clients do not hold back a quick one.
func (b *Budget) share(window int64) int64 {
	even := 1 / float64(max(b.readers.Load(), 1))
	bySize := float64(window) / float64(max(b.windows.Load(), window, 1))
	return int64(float64(b.capacity) * 3 / 4 * (even + bySize) / 2)
}
