package upstream

import (
	"context"
	"errors"
	"math/bits"
	"net/http/httptrace"
	"slices"
	"syscall"
	"time"

	"github.com/ipfs/go-cid"
)

const (
	// A control's finding holds for controlEvery. A sign that the upstream works
	// vouches for its misses for vouchFor.
	controlEvery   = time.Second
	vouchFor       = 2 * time.Second
	controlTimeout = 2 * time.Second
	// controlTries is how many lost connections in a row make an outage. One may
	// be the bad luck that called for the control.
	controlTries = 3
	keptServed   = 3
)

var (
	// emptyCID is the inline CID that every trustless gateway answers for.
	emptyCID = cid.MustParse("bafkqaaa")
	// hashedEmptyCID stands in for it at other stores, which would not look it up.
	hashedEmptyCID = cid.MustParse("bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku")
)

// A control tells an upstream that fails, or says no, to everything from one
// that does so for certain CIDs or now and then. It asks for what the upstream
// has served before. Requests that end while it runs share its finding.
type control struct {
	served  []cid.Cid     // the latest first
	running chan struct{} // closed when it ends
	ran     time.Time     // when the last one ended
	found   error         // nil if it passed
	proved  time.Time     // when the upstream was last seen to work
	lost    int           // connections lost since then
}

// prove notes that a request which began at start found the upstream working.
// If it brought a block, served is the CID that it named.
func (c *control) prove(start time.Time, served cid.Cid) {
	if start.After(c.proved) {
		c.proved = start
	}
	if !start.Before(c.ran) {
		c.found = nil
	}
	c.lost = 0
	if served.Defined() && !slices.Contains(c.served, served) {
		c.served = slices.Insert(c.served[:min(len(c.served), keptServed-1)], 0, served)
	}
}

// due reports whether err calls for a new control. spacing is the time between
// two requests that the upstream's rate allows.
func (c *control) due(now time.Time, err error, spacing time.Duration) bool {
	age := now.Sub(c.ran)
	switch kindOf(err) {
	case denied, unfit: // the everyday miss, whose controls must not eat up a rate
		return min(age, now.Sub(c.proved)) >= max(vouchFor, 20*spacing)
	case rejected: // a token expires between two requests, so a proof only saves a rationed one
		return age >= vouchFor && (spacing == 0 || now.Sub(c.proved) >= vouchFor)
	case gone: // an outage may begin just after a control has passed
		if c.lost++; errors.Is(err, syscall.ECONNREFUSED) || c.lost > 1 && bits.OnesCount(uint(c.lost)) == 1 {
			return true
		}
	default:
	}
	return age >= controlEvery
}

// consult returns the finding of the control about a request that ended with
// err. If a new one is due, or afresh is set, it runs in the caller's slot.
func (s *LimitedStore) consult(ctx context.Context, err error, afresh bool) error {
	c := &s.control
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := c.running; running != nil {
		s.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
		}
		s.mu.Lock()
		return c.found
	}
	if !afresh && !c.due(time.Now(), err, s.budget.spacing()) {
		return c.found
	}
	c.running = make(chan struct{})
	subjects, timeout := s.subjects(), max(controlTimeout, 4*s.pace.latency)
	s.mu.Unlock()
	passedFor, found := s.runControl(subjects, timeout)
	s.mu.Lock()
	close(c.running)
	c.running, c.ran, c.found = nil, time.Now(), found
	if found == nil { // the next one need not ask for what it no longer has
		c.served = slices.DeleteFunc(c.served, func(id cid.Cid) bool { return slices.Contains(subjects[:passedFor], id) })
	}
	return found
}

// subjects returns what the control asks for. No single one will do: a root may
// have been unpinned, and some providers serve nothing but pinned roots.
func (s *LimitedStore) subjects() []cid.Cid {
	empty := hashedEmptyCID
	if s.can.MaySearch != nil {
		empty = emptyCID
	}
	served := s.control.served
	return slices.Insert(slices.Clone(served), min(len(served), 1), empty)
}

// runControl asks for one subject after another while the upstream says no. It
// passes with a proper answer, and returns the index of the subject that got it.
func (s *LimitedStore) runControl(subjects []cid.Cid, timeout time.Duration) (int, error) {
	var first error
	for i, subject := range subjects {
		var err error
		for range controlTries {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			err = s.ask(ctx, subject)
			cancel()
			if kindOf(err) != gone || errors.Is(err, syscall.ECONNREFUSED) {
				break
			}
		}
		switch k := kindOf(err); {
		case k == good, k == lacking:
			return i, nil
		case !k.ofEverything().shutOut():
			return 0, err
		case first == nil:
			first = err
		case k != kindOf(first): // it tells one CID from another
			return 0, nil
		}
	}
	return 0, first
}

// ask is a Stat on the side of a slot's own request. It counts against the rate,
// but its timing says nothing about that request, so ctx must not be the slot's.
func (s *LimitedStore) ask(ctx context.Context, c cid.Cid) error {
	s.mu.Lock()
	allowed := s.budget.takeExtra(time.Now())
	s.mu.Unlock()
	if !allowed {
		return ErrSpent
	}
	connections := 0
	err := s.store.Stat(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if connections++; connections > 1 {
			s.budget.addRequests(time.Now(), 1)
		}
	}}), c)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget.refund(time.Now(), err)
	return err
}
