package retriever

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/upstream"
)

// lingerTime is how long a request that nobody waits for may take to end by
// itself. To cancel it costs its connection, and frees its slot while the
// upstream may still be working on it.
const lingerTime = 250 * time.Millisecond

// run makes an attempt's request, on one of the pool's executors.
func (r *Retriever) run(a *attempt, release func()) {
	var err error
	if slot := a.slot; slot != nil {
		slot.OnDetach = release
		// A search or a query does no work, and the shared cache must never stand
		// between a block and its upstream. None of them holds an executor.
		if a.claimed.purpose.Search || a.form == query || a.claimed.source.Cache {
			release()
		}
		ctx, cancel := context.WithCancelCause(r.ctx)
		defer cancel(nil)
		r.start(a, cancel, release)
		defer a.watchdog.Stop()
		err = r.request(ctx, a)
	}

	r.mu.Lock()
	defer r.unlock()
	if r.ctx.Err() != nil {
		err = errors.New("shutting down")
	}
	r.settle(a, err)
	a.paid(a.owed)
}

// start notes where an attempt went, and chooses the form of its request.
func (r *Retriever) start(a *attempt, cancel context.CancelCauseFunc, release func()) {
	r.mu.Lock()
	defer r.unlock()
	now := time.Now()
	a.source, a.cancel, a.release = a.claimed.source, cancel, release
	a.started, a.progress, a.source.used = now, now, now
	a.watchdog = time.AfterFunc(r.longestSilence(), func() { cancel(nil) })

	f := a.lead
	switch {
	case f == nil:
		a.watchdog.Reset(surveyTimeout)
	case f.done:
		cancel(nil)
	case a.form == query:
		r.advance(f)
	default:
		if !f.earned && !a.source.Cache && !a.source.Local {
			f.earned = true
			r.extra.earn()
		}
		size := r.pack(a, f)
		if f.opener.cost = int(size); a.car != nil && f.hints.Size > 0 {
			a.owed = size
			f.opener.owed += size
		}
		r.advance(f) // which now knows when the attempt is late
		f.opener.moved(f)
	}
}

// longestSilence is when a request that brings nothing is ended. A reader's
// deadline must come first, so that its error can name who kept it waiting.
func (r *Retriever) longestSilence() time.Duration { return r.opts.Timeout + lingerTime }

func (r *Retriever) request(ctx context.Context, a *attempt) error {
	switch {
	case a.form == query:
		return a.slot.Stat(ctx, a.cid)
	case a.car != nil:
		return a.slot.Stream(ctx, *a.car, func(b block.Block) bool { return r.receive(a, b) })
	}
	b, err := a.slot.Get(ctx, a.cid)
	if err == nil {
		r.receive(a, b)
	}
	return err
}

// receive takes a verified block, and reports whether more are of any use.
func (r *Retriever) receive(a *attempt, b block.Block) bool {
	r.mu.Lock()
	defer r.unlock()
	now := time.Now()
	defer a.paid(int64(len(b.Data())))
	needed := len(a.riders) > 0 || len(a.users) > 0
	if a.brought++; a.brought == 1 {
		a.trail.found(a.source, a.form == search, now)
		if a.car != nil && a.form == retrieval {
			r.watchCAR(a)
		}
	}
	if f := r.fetches[b.Key()]; f != nil {
		a.progress, a.late, a.idle = now, false, 0
		a.watchdog.Reset(r.longestSilence())
		r.deliver(f, b, a)
		if a.car != nil {
			r.abandon(a, false)
		}
		return true
	}
	return needed && r.keep(a, b, now)
}

func isBusy(err error) bool {
	_, busy := errors.AsType[*block.BusyError](err)
	return busy || errors.Is(err, upstream.ErrSearchesFull)
}
