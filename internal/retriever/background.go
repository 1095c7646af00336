package retriever

import (
	"context"
	"slices"
)

// OpenBackground is Open for work that no client waits for. The session is not
// refused for its size and causes no refusal: it takes the slots that are left over.
func (r *Retriever) OpenBackground(ctx context.Context, request Request) *Session {
	s := r.Open(ctx, request)
	s.background, s.begun, s.sized = true, true, true
	return s
}

func (f *fetch) inBackground() bool { return f.lead().session.background }

// share adds a waiter to a fetch that is under way. Clients stand before background
// work among its waiters, or they would get the block at that work's pace.
func (r *Retriever) share(f *fetch, w *waiter) {
	takesOver := f.inBackground() && !w.session.background
	if f.add(w); w.session.background {
		return
	}
	if i := slices.IndexFunc(f.waiters, func(other *waiter) bool { return other.session.background }); i >= 0 {
		f.waiters = slices.Insert(f.waiters[:len(f.waiters)-1], i, w)
	}
	if !takesOver {
		return
	}
	for _, a := range f.attempts {
		a.ticket.Promote()
	}
	if f.state == waiting {
		w.session.enqueue(f) // whose Fetch goes on to pump
	}
}
