package dag

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync"
)

// A walk visits the blocks below a target depth first. The blocks from the
// target down to the one being read are its stack, and all that has been read
// ahead hangs from them.
type walk struct {
	*Reader
	plan    Plan
	visited cidSet // for Plan.Once
	fuse    fuse
	effort  effort
	counted int           // CIDs in its sets that have been charged
	links   int           // in the stack's blocks
	arrival chan struct{} // wakes the reader

	// mu guards these, and every Visit that the reader has not been given. The
	// reader never holds it while it waits or while its caller writes.
	mu      sync.Mutex
	stack   []*Visit
	awaited *Visit
	window
}

// Walk returns the target and the blocks below it that the plan follows, in
// the order of output. An error is the last thing that it returns.
func (r *Reader) Walk(ctx context.Context, t *Target, plan Plan) iter.Seq2[*Visit, error] {
	return func(yield func(*Visit, error) bool) {
		w := &walk{Reader: r, plan: plan}
		defer w.close()

		v := t.Visit
		v.from, v.to = 0, End
		if plan.Scope == ScopeEntity && v.Node.Kind == File {
			v.from, v.to = plan.Bytes.within(v.Node.Size)
		}
		err := w.expand(v)
		if err == nil && v.hasMore() {
			r.Source.Expect(w.work(v))
		}
		for v != nil && err == nil {
			var repeat bool
			if repeat, err = w.enter(v); err != nil {
				break
			}
			if !repeat && !yield(v, nil) {
				return
			}
			v, err = w.advance(ctx)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// enter makes v the block being read, and reports whether to pass over it.
func (w *walk) enter(v *Visit) (repeat bool, err error) {
	if v.hasMore() {
		if err := w.keep(v); err != nil {
			return false, err
		}
		w.mu.Lock()
		w.stack = append(w.stack, v)
		w.mu.Unlock()
		if w.links += v.Node.NumLinks(); w.links > maxOpenLinks {
			return false, malformed(v.CID, "and the blocks above it have more than %d links", maxOpenLinks)
		}
	}
	if w.plan.Once {
		if len(w.visited) >= maxDistinct {
			return false, fmt.Errorf("%w: more than %d blocks can only be sent with duplicates", ErrUnsupported, maxDistinct)
		}
		repeat, _ = w.visited.has(v)
		w.visited.add(v, w.plan.Scope == ScopeAll || v.whole())
	}
	if len(w.visited)+len(w.fuse.seen) >= w.counted+setStep {
		w.counted += setStep
		if err := w.Hold(setStepBytes); err != nil {
			return false, err
		}
	}
	return repeat, cmp.Or(w.fuse.check(v, w.plan.Scope), w.effort.check(v, w.plan))
}

// advance returns the next block once it has arrived, or nil at the end.
func (w *walk) advance(ctx context.Context) (*Visit, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		v := w.take()
		if v == nil {
			return nil, nil
		}
		if err := w.allow(v); err != nil {
			return nil, err
		}
		if !w.redundant(v) {
			return v, w.await(ctx, v)
		}
	}
}

func (w *walk) allow(v *Visit) error {
	if err := w.permit(v); err != nil || v.Part {
		return err
	}
	return w.permitPath(v, nil)
}

// redundant reports whether all that lies at and below v has been visited. A
// block at the edge of a range was visited for only some of its bytes.
func (w *walk) redundant(v *Visit) bool {
	if !w.plan.Once {
		return false
	}
	_, whole := w.visited.has(v)
	return whole
}

// take detaches the next block in order from its parent, and awaits it.
func (w *walk) take() *Visit {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop(w.awaited)
	w.awaited = nil
	for len(w.stack) > 0 {
		last := len(w.stack) - 1
		if parent := w.stack[last]; parent.hasMore() {
			if w.awaited = parent.made(parent.next); w.awaited == nil {
				w.awaited = w.plan.branch(parent, parent.next)
			}
			if parent.next++; len(parent.below) > 0 {
				parent.below[0], parent.below = nil, parent.below[1:]
			}
			break
		}
		w.links -= w.stack[last].Node.NumLinks()
		w.release(1)
		w.stack[last], w.stack = nil, w.stack[:last]
	}
	return w.awaited
}

// await waits for v, and reads ahead meanwhile. The block that the reader
// needs owes nothing to the budget, so a walk always moves.
func (w *walk) await(ctx context.Context, v *Visit) error {
	var wants []*Want
	w.mu.Lock()
	w.discharge(v)
	early := v.want
	if v.Node == nil && early == nil { // not read ahead, or in vain
		if v.err = nil; w.atHand(v) {
			w.open(v)
		} else {
			wants = append(wants, w.request(v, false))
		}
	}
	if v.want != nil {
		w.widen(v)
	}

	for first := true; ; first = false {
		arrived := v.want == nil
		if arrived {
			w.consume(v)
		}
		if wants = w.readAhead(wants); arrived {
			w.awaited = nil
		}
		w.mu.Unlock()

		if first && early != nil {
			w.Source.Urge(early)
		}
		if len(wants) > 0 {
			w.Source.Fetch(wants)
			wants = nil
		}
		if arrived {
			return v.err
		}
		if first && w.OnWait != nil {
			w.OnWait()
		}
		select {
		case <-w.arrival:
		case <-ctx.Done():
			return ctx.Err()
		}
		if w.mu.Lock(); v.want != nil { // others have overtaken it, and the window may run out
			w.widen(v)
		}
	}
}

func (w *walk) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop(w.awaited)
	w.resize(0)
	w.trim()
	w.release(len(w.stack))
	w.stack, w.awaited, w.fresh = nil, nil, nil
}
