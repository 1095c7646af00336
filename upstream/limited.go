package upstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"golang.org/x/time/rate"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/limiter"
)

// defaultCeiling bounds an adaptive limit, and sizes a connection pool for it.
const defaultCeiling = 256

const defaultTimeout = time.Minute

// rationedFor is how long after a pause requests are taken to be scarce.
// Providers that count them mostly do so by the minute.
const rationedFor = 5 * time.Minute

// The search lane is as wide as the ceiling, within these bounds.
const minSearches, maxSearches = 8, 128

// LimitedOptions configure a LimitedStore. The zero value gives an adaptive
// limit with a ceiling of 256.
type LimitedOptions struct {
	// Fixed, if positive, is a limit that does not adapt.
	Fixed int
	// Max is the ceiling of an adaptive limit.
	Max int
	// Requests, if positive, is the most requests in any period of length Per.
	Requests int
	Per      time.Duration
	// Timeout ends a request that has brought no block for so long, with
	// ErrUnanswered or ErrStalled. The default is a minute.
	Timeout time.Duration

	// The callbacks are optional, and must be quick.

	// OnChange is told of every change of the limit. It must not call back.
	OnChange func(limiter.Change)
	// OnRequest is told of every finished request. Its outcome is ok, miss,
	// refused, failed, invalid or cancelled.
	OnRequest func(outcome string, bytes int64, took time.Duration)
	// OnHealth is told of every change of health, and its cause if it has one.
	OnHealth func(Health, error)
	// OnFree is called when time alone has made a slot available.
	OnFree func()
}

// A LimitedStore holds a Store to its concurrency limit and rate, and sets it
// aside while it is broken. It is a Store whose methods wait for a slot.
// TryAcquire is for callers that have other upstreams to turn to.
type LimitedStore struct {
	store   Store
	can     Abilities
	opts    LimitedOptions
	ceiling int
	limiter *limiter.Limiter
	rate    *rate.Limiter // nil without a cap
	freed   chan struct{} // wakes one waiting Get or Stat

	mu        sync.Mutex
	health    health
	pace      pace
	control   control
	open      map[*Slot]struct{}
	searches  int       // open slots in the search lane
	detached  int       // those among them that came from the limiter
	overtaker time.Time // start of the latest request that has been answered
	paused    time.Time // when it last asked for a pause
	alarm     time.Time // when OnFree is next called
}

// NewLimited returns a LimitedStore around store.
func NewLimited(store Store, opts LimitedOptions) *LimitedStore {
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	s := &LimitedStore{
		store: store, can: AbilitiesOf(store), opts: opts, health: health{state: Up},
		freed: make(chan struct{}, 1), open: map[*Slot]struct{}{},
	}
	if opts.Fixed > 0 {
		s.ceiling, s.limiter = opts.Fixed, limiter.NewFixed(opts.Fixed)
	} else {
		s.ceiling = cmp.Or(opts.Max, defaultCeiling)
		s.limiter = limiter.NewAdaptive(limiter.Options{Max: s.ceiling, OnChange: opts.OnChange})
	}
	if opts.Requests > 0 {
		// The burst comes out of the rate, so that no period sees more.
		burst := max(opts.Requests/20, 1)
		s.rate = rate.NewLimiter(rate.Limit(float64(opts.Requests-burst+1)/opts.Per.Seconds()), burst)
	}
	return s
}

// State is a LimitedStore at one moment.
type State struct {
	limiter.State
	// Searches is how many requests are in the search lane.
	Searches     int
	SearchesFull bool
	Health       Health
	// Cause is why it is not Up, and Wait about how long until it may be asked.
	Cause error
	Wait  time.Duration
	// Latency and Deviation describe its good answers. They start at zero.
	Latency, Deviation time.Duration
}

// State returns the store's limit, load, health and speed.
func (s *LimitedStore) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := State{
		State: s.limiter.State(), Searches: s.searches, SearchesFull: !s.roomToSearch(),
		Health: s.health.state, Cause: s.health.cause,
		Latency: s.pace.latency, Deviation: s.pace.deviation,
	}
	switch {
	case state.Health == Up:
	case state.Health != Paused && time.Now().Before(s.health.trialEnd):
		state.Wait = quietTime // the trial may hang, and nobody should queue behind it
	default:
		state.Wait = max(time.Until(s.health.until), 0)
	}
	return state
}

// A Purpose describes the request that a slot is for.
type Purpose struct {
	// HeldOnly asks a gateway to answer ErrNotHeld rather than search.
	HeldOnly bool
	// Search takes a place in the search lane, not under the limit: a search
	// may last half a minute, and says nothing about capacity.
	Search bool
	// LastResort asks even an upstream that is Distrusted.
	LastResort bool
	// Refusable lets a request that turns out to be a search fail with
	// ErrSearchesFull, if the search lane has no room for it.
	Refusable bool
	// Size is how many bytes it should bring, or 0 if that is unknown.
	Size int64
}

// ErrSearchesFull says that an upstream is searching for all that it may.
var ErrSearchesFull = errors.New("too many searches under way")

// TryAcquire returns a slot for one request, or nil if there is none now.
func (s *LimitedStore) TryAcquire(purpose Purpose) *Slot {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	ok, trial := s.health.admits(now, purpose.LastResort)
	if !ok {
		s.wakeAt(s.health.nextTrial(), now)
		return nil
	}
	if s.rate != nil {
		if lack := 1 - s.rate.TokensAt(now); lack > 0 {
			s.wakeAt(now.Add(time.Duration(lack/float64(s.rate.Limit())*float64(time.Second))+time.Millisecond), now)
			return nil
		}
	}
	var permit *limiter.Permit
	if purpose.Search {
		if !s.roomToSearch() {
			return nil
		}
		s.searches++
	} else {
		if len(s.open)-s.searches+s.detached >= s.ceiling {
			return nil
		}
		if permit = s.limiter.TryAcquireFor(now, purpose.Size); permit == nil {
			return nil
		}
	}
	if s.rate != nil {
		s.rate.AllowN(now, 1)
	}
	if trial {
		s.health.trialEnd = now.Add(trialTime)
	}
	slot := &Slot{store: s, purpose: purpose, permit: permit, trial: trial, start: now}
	s.open[slot] = struct{}{}
	return slot
}

func (s *LimitedStore) roomToSearch() bool {
	return s.searches < min(max(s.ceiling, minSearches), maxSearches)
}

// wakeAt arranges for OnFree at the given time, unless it is due before.
func (s *LimitedStore) wakeAt(at, now time.Time) {
	if !at.After(now) || s.alarm.After(now) && !s.alarm.After(at) {
		return
	}
	s.alarm = at
	time.AfterFunc(at.Sub(now), func() {
		s.signal()
		if s.opts.OnFree != nil {
			s.opts.OnFree()
		}
	})
}

func (s *LimitedStore) signal() {
	select {
	case s.freed <- struct{}{}:
	default:
	}
}

// Get implements Store.
func (s *LimitedStore) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	slot, err := s.acquire(ctx)
	if err != nil {
		return block.Block{}, err
	}
	return slot.Get(ctx, c)
}

// Stat implements Store.
func (s *LimitedStore) Stat(ctx context.Context, c cid.Cid) error {
	slot, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	return slot.Stat(ctx, c)
}

func (s *LimitedStore) acquire(ctx context.Context) (*Slot, error) {
	for {
		if slot := s.TryAcquire(Purpose{LastResort: true}); slot != nil {
			s.signal() // the limit may have grown by more than one
			return slot, nil
		}
		select {
		case <-s.freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
