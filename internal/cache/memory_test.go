package cache

import "testing"

func TestMemoryCountsGetsButNotPeeks(t *testing.T) {
	m := NewMemory(1 << 20)
	defer m.Close()
	b := blockOf(make([]byte, 1000))
	_, early := m.Get(b.Key())
	m.Put(b)
	got, hit := m.Get(b.Key())
	_, peeked := m.Peek(b.Key())
	_, absent := m.Peek("absent")
	if early || !hit || !peeked || absent || got.Key() != b.Key() {
		t.Errorf("early %v, hit %v, peeked %v, absent %v", early, hit, peeked, absent)
	}
	if got, want := m.Stats(), (Stats{Hits: 1, Misses: 1, Bytes: 1000 + entryOverhead, Capacity: 1 << 20}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMemoryIsBoundedForBlocksOfAnySize(t *testing.T) {
	const capacity = 100 << 10
	for _, size := range []int{8, 4096} {
		m, all := NewMemory(capacity), blocks(0, 2000, size)
		for _, b := range all {
			m.Put(b)
		}
		stats, held := m.Stats(), 0
		for _, b := range all {
			if _, ok := m.Peek(b.Key()); ok {
				held += size + entryOverhead
			}
		}
		if held > capacity || held < capacity/2 || stats.Bytes != int64(held) {
			t.Errorf("blocks of %d bytes: %d bytes held, %d reported", size, held, stats.Bytes)
		}
		m.Close()
	}
}

func TestMemoryOfZeroIsOff(t *testing.T) {
	m, b := NewMemory(0), blockOf(nil)
	defer m.Close()
	m.Put(b)
	_, got := m.Get(b.Key())
	if _, peeked := m.Peek(b.Key()); got || peeked || m.Stats() != (Stats{}) {
		t.Error("a cache of 0 bytes held a block")
	}
}
