package retriever

import (
	"context"
	"errors"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/upstream"
)

// Some providers serve only pinned roots and paths below them, and answer 403 to
// the CID of any other block. After such an answer the blocks of that root are asked
// for in CARs that begin at the root, for as long as that works.

var errShortCAR = errors.New("a CAR ended without the block")

// goesByPath reports whether a, which has just got its upstream, must name f's
// block by its path.
func (r *Retriever) goesByPath(a *attempt, f *fetch) bool {
	refused := errors.Is(f.answers[a.upstream].Err, plan.ErrTryPath)
	return (refused || r.opts.Fleet.WantsPaths(a.root, a.upstream)) && f.lead().want.HasPath()
}

// afterCID returns what it means that a request by CID ended with err, and without
// f's block.
func (r *Retriever) afterCID(a *attempt, f *fetch, err error) error {
	// With the root in a cache, such a provider may not have served anything yet,
	// and then looks like one that rejects everything.
	rejected := err != nil && !errors.Is(err, context.Canceled) && !plan.IsMiss(err) &&
		f.answers[a.upstream].Faults == 0 && a.upstream.Store.State().Health == upstream.Rejecting
	if !rejected && !errors.Is(err, upstream.ErrForbidden) || !f.lead().want.HasPath() {
		return err
	}
	r.opts.Fleet.NoteWantsPaths(a.root, a.upstream, true)
	return plan.ErrTryPath
}

// afterPath is afterCID for a request by path. The block is missing only if both
// ways have been refused.
func (r *Retriever) afterPath(a *attempt, f *fetch, err error) error {
	before := f.answers[a.upstream]
	switch {
	case err == nil && before.Faults < 2:
		return errShortCAR
	case err == nil:
		return upstream.ErrForbidden
	case !errors.Is(err, upstream.ErrUnsupported) && !errors.Is(err, block.ErrNotFound):
		return err
	case a.bundle.selection != nil: // its path may go on to a name that is not there
		return upstream.ErrUnsupported
	}
	r.opts.Fleet.NoteWantsPaths(a.root, a.upstream, false)
	switch state := a.upstream.Store.State(); {
	case !errors.Is(before.Err, plan.ErrTryPath):
		return upstream.ErrUnsupported // which says nothing of the block
	case state.Health.Suspect():
		return state.Cause
	}
	return upstream.ErrForbidden
}
