package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// ErrSpent says that an upstream has had all that one of its Caps allows.
var ErrSpent = errors.New("its rate is spent")

const (
	day = 24 * time.Hour

	// longestQueue is how long a request may wait for a cap before that is spent.
	longestQueue = time.Second
	// A cap with a period up to pacedUpTo is a speed, and is spread over the
	// period in bursts of a share of it. A longer one is an allowance.
	pacedUpTo  = time.Minute
	burstShare = 20
	slowBurst  = 5 // requests, where a share would be fewer
)

// A Cap is the most requests, or bytes, in any period of length Per. Bytes may
// run over by a block for each request in flight when it is reached.
type Cap struct {
	Amount int64
	Bytes  bool
	Per    time.Duration
}

// String returns the cap as an operator writes it, such as 200/m or 50GB/d.
func (c Cap) String() string {
	amount := fmt.Sprint(c.Amount)
	if c.Bytes {
		value, prefix := humanize.ComputeSI(float64(c.Amount))
		amount = humanize.FtoaWithDigits(value, 3) + prefix + "B"
	}
	names := map[time.Duration]string{time.Second: "s", time.Minute: "m", time.Hour: "h", day: "d"}
	if name, ok := names[c.Per]; ok {
		return amount + "/" + name
	}
	if c.Per%day == 0 {
		return fmt.Sprintf("%s/%dd", amount, c.Per/day)
	}
	return amount + "/" + c.Per.String()
}

// Remaining returns what is left of each of the caps.
func (s *LimitedStore) Remaining() map[Cap]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := map[Cap]int64{}
	for _, m := range s.budget.meters {
		m.forget(time.Now())
		left[m.Cap] = max(m.Amount-m.used, 0)
	}
	return left
}

// A budget holds an upstream to its caps.
type budget struct {
	meters  []*meter
	awaited int64 // bytes that the requests in flight are expected to bring
	typical int64 // bytes that a request brings
}

func newBudget(caps []Cap) (b budget) {
	for _, c := range caps {
		b.meters = append(b.meters, newMeter(c))
	}
	return b
}

// wait returns how long it is until a request may start, and the cap to blame.
func (b *budget) wait(now time.Time) (longest time.Duration, cause error) {
	for _, m := range b.meters {
		if wait := max(m.wait(now), m.due.Sub(now)); wait > longest {
			longest, cause = wait, m.spent
		}
	}
	return longest, cause
}

// promised reports whether the requests in flight will use up a cap on bytes.
func (b *budget) promised() bool {
	for _, m := range b.meters {
		if m.Bytes && m.used+b.awaited >= m.Amount {
			return true
		}
	}
	return false
}

// take counts a request, and returns the bytes that it has reserved for it.
func (b *budget) take(now time.Time, purpose Purpose) (reserved int64) {
	b.addRequests(now, 1)
	if !purpose.Search { // which may bring nothing for a long time
		reserved = cmp.Or(max(purpose.Size, 0), b.typical)
	}
	b.addBytes(now, reserved, 0)
	return reserved
}

// takeExtra counts a request that cannot wait its turn, if no cap forbids it.
// Later requests make up for the haste.
func (b *budget) takeExtra(now time.Time) bool {
	for _, m := range b.meters {
		if !m.Bytes && m.wait(now) > 0 {
			return false
		}
	}
	b.addRequests(now, 1)
	return true
}

func (b *budget) addRequests(now time.Time, n int64) {
	for _, m := range b.meters {
		if !m.Bytes {
			m.add(now, n)
			m.pace(now, n)
		}
	}
}

// refund takes back a request if err shows that it reached nobody.
func (b *budget) refund(now time.Time, err error) {
	if errors.Is(err, syscall.ECONNREFUSED) {
		b.addRequests(now, -1)
	}
}

// addBytes counts bytes that have come, and a change in those that are awaited.
func (b *budget) addBytes(now time.Time, awaited, brought int64) {
	b.awaited += awaited
	for _, m := range b.meters {
		if m.Bytes {
			m.add(now, brought)
			m.pace(now, awaited+brought)
		}
	}
}

// settle gives back what a request that has ended still had reserved.
func (b *budget) settle(now time.Time, reserved, brought int64) {
	b.addBytes(now, -reserved, 0)
	b.typical += (brought - b.typical) / 4
}

// outOfBytes reports whether an allowance of bytes is used up.
func (b *budget) outOfBytes(now time.Time) bool {
	return slices.ContainsFunc(b.meters, func(m *meter) bool { return m.Bytes && m.Per > pacedUpTo && m.wait(now) > 0 })
}

// reserve has the budget expect at least so many bytes of the request.
func (s *Slot) reserve(size int64) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if size > s.reserved && !s.purpose.Search {
		s.store.budget.addBytes(time.Now(), size-s.reserved, 0)
		s.reserved = size
	}
}

// spend counts bytes that the request has brought, and reports whether it may
// bring more.
func (s *Slot) spend(n int) bool {
	now, foreseen := time.Now(), min(s.reserved, int64(n))
	s.bytes, s.reserved = s.bytes+int64(n), s.reserved-foreseen
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.budget.addBytes(now, -foreseen, int64(n))
	return !s.store.budget.outOfBytes(now)
}

// spacing returns the mean time between requests that the caps allow, or 0.
func (b *budget) spacing() (longest time.Duration) {
	for _, m := range b.meters {
		if !m.Bytes {
			longest = max(longest, m.Per/time.Duration(m.Amount))
		}
	}
	return longest
}

// largestSpan returns the most bytes that one request should ask for.
func (b *budget) largestSpan() int64 {
	largest := int64(math.MaxInt64)
	for _, m := range b.meters {
		if m.Bytes {
			largest = min(largest, m.burst)
		}
	}
	return largest
}
