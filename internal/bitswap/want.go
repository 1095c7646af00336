package bitswap

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
)

const (
	// maxWants is how many unanswered wants Kubo keeps for a peer, too.
	maxWants = 1024
	// A block up to smallBlock is sent in place of HAVE, which saves a round trip.
	smallBlock = 1 << 10

	// A peer that has not asked for DONT_HAVE cannot be told to come back, and Kubo
	// repeats a want only after 30 s. So that is tried again, after 1, 2, 4 and 8 s.
	firstRetry = time.Second
	maxRetries = 4
)

var errTooManyWants = &block.BusyError{Reason: "wants"}

// A want is an entry of the peer's wantlist, from when it is read until its answer
// goes to the writer. It is in the remote's queue, or has a fetch, or waits for a
// retry, or has its block and is in the outbox.
type want struct {
	entry
	message  int64 // that last named it
	alone    bool  // the peer asked for nothing else with it
	transfer *transfer
	hints    dag.Want
	charged  int64
	retries  int

	queued *list.Element
	fetch  *fetch
	retry  *time.Timer
	block  block.Block
	unsent *list.Element
}

// join puts w into a line of wants, behind all whose priority is as high. Kubo gives
// each want a lower one than the last, so its place is near the back.
func (w *want) join(line *list.List) *list.Element {
	for at := line.Back(); at != nil; at = at.Prev() {
		if at.Value.(*want).priority >= w.priority {
			return line.InsertAfter(w, at)
		}
	}
	return line.PushFront(w)
}

// take acts on a part of the peer's wantlist.
func (r *remote) take(b batch) {
	slices.SortStableFunc(b.entries, func(x, y entry) int { return cmp.Compare(y.priority, x.priority) })
	var fresh []entry
	for _, e := range b.entries { // cancels first, since they make room
		if !e.cancel {
			fresh = append(fresh, e)
		} else if w := r.wants[e.cid]; w != nil {
			r.cancel(w)
		}
	}
	var moved *transfer
	for _, e := range fresh {
		if t := r.add(&want{entry: e, message: b.message, alone: len(fresh) == 1}); t != nil {
			moved = t
		}
	}
	if b.full {
		for _, w := range r.wants {
			if w.message != b.message {
				r.cancel(w)
			}
		}
	}
	if r.startWaiting(); moved != nil {
		r.readAhead(moved)
	}
}

// add takes on a want, or answers it at once. It returns the transfer in which
// the peer has moved on by it, if any.
func (r *remote) add(w *want) (moved *transfer) {
	if old := r.wants[w.cid]; old != nil {
		if old.message, old.dontHave = w.message, old.dontHave || w.dontHave; w.query || !old.query {
			return nil
		}
		w.dontHave = old.dontHave
		r.cancel(old) // the block will answer the query too
	}
	err := r.permit(w.cid)
	if err == nil && len(r.wants) >= maxWants {
		err = errTooManyWants
	}
	if err != nil {
		r.decline(w, err)
		return nil
	}

	r.wants[w.cid], w.hints = w, dag.Want{CID: w.cid}
	l := r.links[w.cid]
	if l == nil {
		w.transfer = r.begin(w.cid)
	} else {
		w.transfer, w.hints = l.transfer, l.hints
	}
	r.countWants(w.transfer, 1)
	if l != nil && !w.query {
		moved = l.transfer
		moved.reach(l)
	}
	r.enqueue(w)
	return moved
}

// enqueue has a want start as soon as there is room for its block. A query needs none.
func (r *remote) enqueue(w *want) {
	if w.query {
		r.start(w)
	} else {
		w.queued = w.join(&r.waiting)
	}
}

func (r *remote) startWaiting() {
	for r.waiting.Len() > 0 {
		w := r.waiting.Front().Value.(*want)
		if !r.memory.charge(w, r.memory.weight(w.hints.Size)) {
			return
		}
		r.waiting.Remove(w.queued)
		w.queued = nil
		r.start(w)
	}
}

func (r *remote) start(w *want) {
	t, done := w.transfer, func(b block.Block, err error) { r.arrived(w, b, err) }
	if l := r.links[w.cid]; l != nil && l.transfer == t && l.fetch != nil {
		switch early := l.fetch; {
		case !w.query:
			w.fetch = r.adopt(l)
			early.await(done)
			return
		case early.done:
			done(early.block, nil)
			return
		}
	}
	b, ok := block.Inline(w.cid)
	if !ok {
		b, ok = r.server.opts.Blocks.Cached(block.Key(w.cid))
	}
	if ok {
		done(b, nil)
		return
	}
	hints := w.hints
	hints.Query = w.query
	w.fetch = r.newFetch(t, hints, done)
	t.cold, t.stale = true, true
	t.session.Fetch([]*dag.Want{&w.fetch.want})
}

// arrived is told how a want's fetch has ended. A query may bring no block.
func (r *remote) arrived(w *want, b block.Block, err error) {
	if w.fetch = nil; err == nil {
		err = r.permit(w.cid) // the lists may have changed
	}
	switch {
	case err != nil:
		r.fail(w, err)
	case w.query && (b.Key() == "" || len(b.Data()) > smallBlock || !r.memory.charge(w, minWeight)):
		r.outbox.say(w.cid, true)
		r.count(w, "have", 0)
		r.remove(w)
	case r.memory.charge(w, weightOf(b)):
		r.memory.saw(b)
		w.block, w.unsent = b, w.join(&r.outbox.blocks)
	default: // it is larger than was thought, and the peer slow; the caches will have it
		r.memory.saw(b)
		r.memory.release(w)
		w.hints.Size, w.hints.File, w.queued = weightOf(b), cid.Undef, r.waiting.PushFront(w)
	}
}

func (r *remote) fail(w *want, err error) {
	t := w.transfer
	t.err = err
	if w.dontHave || w.retries == maxRetries || !passes(err) {
		r.decline(w, err)
		r.remove(w)
		return
	}
	r.memory.release(w)
	w.retry = time.AfterFunc(firstRetry<<w.retries, func() {
		r.mail.post(func() {
			if r.wants[w.cid] == w {
				w.retry = nil
				t.retrying--
				r.enqueue(w)
			}
		})
	})
	w.retries++
	t.retrying++
	r.settle(t)
}

// passes reports whether an error may be gone at the next try.
func passes(err error) bool {
	outcome := outcomeOf(err)
	return outcome == "busy" || outcome == "failed"
}

func outcomeOf(err error) string {
	switch _, busy := errors.AsType[*block.BusyError](err); {
	case busy:
		return "busy"
	case errors.Is(err, dag.ErrDenied), errors.Is(err, block.ErrUnsafe):
		return "denied"
	case errors.Is(err, block.ErrNotFound):
		return "missing"
	}
	return "failed"
}

func (r *remote) decline(w *want, err error) {
	if r.count(w, outcomeOf(err), 0); w.dontHave {
		r.outbox.say(w.cid, false)
	}
}

func (r *remote) cancel(w *want) {
	r.count(w, "cancelled", 0)
	w.transfer.err = cmp.Or(w.transfer.err, context.Canceled)
	r.remove(w)
}

func (r *remote) count(w *want, outcome string, bytes int) {
	r.server.opts.Metrics.BitswapWant(w.query, outcome, bytes)
}

// remove takes a want out of wherever it is.
func (r *remote) remove(w *want) {
	r.memory.release(w)
	r.detach(w)
}

// detach is remove, but leaves the want its memory.
func (r *remote) detach(w *want) {
	t := w.transfer
	switch {
	case w.queued != nil:
		r.waiting.Remove(w.queued)
	case w.fetch != nil:
		w.fetch.cancel()
	case w.retry != nil:
		w.retry.Stop()
		t.retrying--
	case w.unsent != nil:
		r.outbox.blocks.Remove(w.unsent)
	}
	delete(r.wants, w.cid)
	r.countWants(t, -1)
	r.settle(t)
}
