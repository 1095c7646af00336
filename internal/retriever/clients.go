package retriever

import (
	"cmp"
	"slices"

	"github.com/sluice-gateway/sluice/internal/fleet"
	"github.com/sluice-gateway/sluice/internal/plan"
)

// A ClientLoad is what one client asks of the upstreams now.
type ClientLoad struct {
	Name string
	// Responses are open, and Queued blocks have yet to come for them.
	Responses, Queued int
}

// Heaviest returns up to n clients, those with the most open responses first.
func (r *Retriever) Heaviest(n int) []ClientLoad {
	r.mu.Lock()
	loads := make([]ClientLoad, 0, len(r.clients))
	for name, sessions := range r.clients {
		load := ClientLoad{Name: name, Responses: len(sessions)}
		for _, s := range sessions {
			load.Queued += len(s.waiters)
		}
		loads = append(loads, load)
	}
	r.unlock()
	slices.SortFunc(loads, func(a, b ClientLoad) int {
		return cmp.Or(cmp.Compare(b.Responses, a.Responses), cmp.Compare(b.Queued, a.Queued), cmp.Compare(a.Name, b.Name))
	})
	return loads[:min(n, len(loads))]
}

// yields reports whether one who holds so many places gives one up to another who
// holds so few. It must be left with no fewer than the other, or they would take
// the place from each other by turns.
func yields(many, few int) bool { return many >= few+2 }

// displaceable returns the response that must give its place to one of the named
// client's when all are taken, or nil. Of the heaviest client's, that is the one
// that loses least: the newest that has sent nothing, or else the newest.
func (r *Retriever) displaceable(name string) *Session {
	var most []*Session
	for _, sessions := range r.clients {
		if len(sessions) > len(most) {
			most = sessions
		}
	}
	if !yields(len(most), len(r.clients[name])) {
		return nil
	}
	for _, s := range slices.Backward(most) {
		if !s.committed {
			return s
		}
	}
	return most[len(most)-1]
}

// dismiss fails all that the session wants, now and from now on.
func (s *Session) dismiss(err error) {
	s.dismissed, s.waiting = err, nil
	for _, w := range s.waiters {
		s.r.refuse(w, err)
	}
	if s.exit(); s.committed && s.request.Interrupt != nil {
		s.request.Interrupt()
	}
}

// displaceSearch frees a place in u's full search lane for s, if another client
// yields one. The searches of responses that have begun stay.
func (r *Retriever) displaceSearch(u *fleet.Upstream, s *Session) bool {
	counts, heaviest := map[string]int{}, s.request.Client
	var newest *attempt
	for _, a := range r.searches {
		if a.state == running && a.upstream == u && a.lead.state != ended {
			name := a.lead.lead().session.request.Client
			if counts[name]++; counts[name] >= counts[heaviest] && !a.lead.begun() {
				heaviest, newest = name, a
			}
		}
	}
	if !yields(counts[heaviest], counts[s.request.Client]) {
		return false
	}
	newest.cancel(nil)
	r.fail(newest.lead, plan.Refusal("search_lane", "the search gave way to another client's"))
	return true
}

// noteSearch keeps a search in mind for as long as it may hold a place.
func (r *Retriever) noteSearch(a *attempt) {
	r.searches = append(slices.DeleteFunc(r.searches, func(a *attempt) bool { return a.state == settled || a.lead.state == ended }), a)
}
