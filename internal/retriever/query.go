package retriever

import (
	"slices"

	"github.com/sluice-gateway/sluice/internal/plan"
)

// form returns how upstreams are asked for f. While nobody wants its bytes, a
// query stands in for each retrieval. A search still brings the block.
func (f *fetch) form() plan.Form {
	if slices.ContainsFunc(f.waiters, func(w *waiter) bool { return !w.want.Query }) {
		return plan.Retrieval
	}
	return plan.Query
}

// answerQueries tells those who only ask whether f's block can be had, once an
// upstream has said yes.
func (r *Retriever) answerQueries(f *fetch) {
	for _, answer := range f.answers {
		if answer.Err != nil {
			continue
		}
		for _, w := range slices.Clone(f.waiters) {
			if w.want.Query {
				r.refuse(w, nil)
			}
		}
		return
	}
}
