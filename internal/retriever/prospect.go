package retriever

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/upstream"
)

// How often one upstream may fail for one block. A response that has begun
// cannot ask its client to come back, so it tries harder.
const (
	maxLies        = 2
	maxNewFaults   = 4
	maxFaults      = 9
	faultPatience  = 4 * time.Second // the wait of a begun response for an upstream that is down
	firstBackOff   = 10 * time.Millisecond
	longestBackOff = time.Second
)

// A standing is what a source can still do for a fetch.
type standing int

const (
	spent     standing = iota // nothing
	asking                    // it has been asked, and has not answered
	holder                    // it has the root, or said yes to the query
	stranger                  // nothing is known
	searcher                  // it does not hold the block, but may find it
	faulty                    // it failed or was busy, and may be asked again
	unlikely                  // it lacked the root, or is distrusted
	resting                   // it is paused or down
	saturated                 // the pool refused to ask it
)

// A prospect is a source as one fetch sees it now.
type prospect struct {
	*source
	standing standing
	state    upstream.State
	answer   *answer
	cost     float64
}

type prospects []prospect

// prospects returns f's sources by rank, and within a rank the best first.
func (r *Retriever) prospects(f *fetch, now time.Time) prospects {
	sources := r.sourcesFor(f.trail)
	all := make(prospects, len(sources))
	for i, s := range sources {
		p := prospect{source: s, state: s.Store.State(), answer: f.answerOf(s)}
		p.standing = f.standing(p, now)
		p.cost = s.cost(p.state, p.standing == holder)
		all[i] = p
	}
	slices.SortStableFunc(all, func(a, b prospect) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.cost, b.cost))
	})
	return all
}

func (f *fetch) standing(p prospect, now time.Time) standing {
	var err error
	if p.answer != nil {
		err = p.answer.err
	}
	switch {
	case f.asking(p.source):
		return asking
	case p.Cache && (err != nil || p.state.Wait > 0 || f.trail.stance(p.source, now) == lacks):
		return spent
	case errors.Is(err, block.ErrNotFound), errors.Is(err, upstream.ErrGaveUp), errors.Is(err, upstream.ErrUnsupported):
		return spent
	case errors.Is(err, upstream.ErrSearchesFull) && (f.refusable || !f.begun()):
		return spent
	case isRefusal(err) && f.refusable:
		return saturated
	case err != nil && f.outOfTries(p.answer):
		return spent
	case p.state.Wait > 0 && p.state.Health != upstream.Distrusted:
		return resting
	case errors.Is(err, upstream.ErrNotHeld):
		return searcher
	case err != nil:
		return faulty
	case p.answer != nil:
		return holder
	case p.state.Wait > 0, f.trail.stance(p.source, now) == lacks:
		return unlikely
	case f.trail.heldBy(p.source):
		return holder
	}
	return stranger
}

func (f *fetch) outOfTries(a *answer) bool {
	_, busy := errors.AsType[*block.BusyError](a.err)
	switch {
	case errors.Is(a.err, block.ErrMismatch):
		return a.faults >= maxLies
	case !f.begun():
		return a.faults >= maxNewFaults
	}
	return !busy && a.faults >= maxFaults
}

// begun reports whether a response that can no longer be refused waits for f.
func (f *fetch) begun() bool {
	return slices.ContainsFunc(f.waiters, func(w waiter) bool { return w.session.admitted })
}

// asking reports whether s has a request for f, or may get one that is queued.
func (f *fetch) asking(s *source) bool {
	for _, a := range f.attempts {
		if a.source == s || a.source == nil && slices.ContainsFunc(a.choices, func(c choice) bool { return c.source == s }) {
			return true
		}
	}
	return false
}

// retryAt is when a faulty source may be asked again: at once the first time.
func (p prospect) retryAt() time.Time {
	if p.answer.faults < 2 {
		return p.answer.at
	}
	return p.answer.at.Add(min(firstBackOff<<min(p.answer.faults-2, 10), longestBackOff))
}

// are returns the prospects of one standing.
func (ps prospects) are(s standing) prospects {
	return ps.where(func(p prospect) bool { return p.standing == s })
}

func (ps prospects) where(keep func(prospect) bool) (kept prospects) {
	if !slices.ContainsFunc(ps, func(p prospect) bool { return !keep(p) }) {
		return slices.Clip(ps) // the usual case needs no copy
	}
	for _, p := range ps {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// split returns the prospects of the lowest rank, and the rest.
func (ps prospects) split() (rank, rest prospects) {
	n := 0
	for n < len(ps) && ps[n].rank == ps[0].rank {
		n++
	}
	return ps[:n], ps[n:]
}
