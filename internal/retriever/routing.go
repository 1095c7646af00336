package retriever

import (
	"slices"

	"github.com/sluice-gateway/sluice/internal/access"
	"github.com/sluice-gateway/sluice/internal/fleet"
)

// routing holds the fetches that wait for the routers.
type routing struct {
	forAnswer map[*fleet.Root][]*fetch
	forRoom   []*fetch // first come, first served
}

// route has f wait for the routers' word on a root.
func (r *Retriever) route(f *fetch, root *fleet.Root) {
	if f.routing.asker == nil {
		f.routing = f.errand(access.Route, root.CID)
	}
	if r.opts.Fleet.LookUp(r.ctx, root, func() { r.locked(func() { r.routed(root) }) }) {
		r.routing.forAnswer[root] = withFetch(r.routing.forAnswer[root], f)
	} else {
		r.routing.forRoom = withFetch(r.routing.forRoom, f)
	}
}

// withFetch returns the list with f, and without the fetches that have ended.
func withFetch(list []*fetch, f *fetch) []*fetch {
	if slices.Contains(list, f) {
		return list
	}
	return append(slices.DeleteFunc(list, func(f *fetch) bool { return f.state == ended }), f)
}

// routed is told that a router has answered for a root.
func (r *Retriever) routed(root *fleet.Root) {
	answered, queued := r.routing.forAnswer[root], r.routing.forRoom
	delete(r.routing.forAnswer, root)
	r.routing.forRoom = nil
	for ; len(queued) > 0 && len(r.routing.forRoom) == 0; queued = queued[1:] {
		r.advance(queued[0])
	}
	r.routing.forRoom = append(r.routing.forRoom, queued...)
	for _, f := range answered {
		if f.routing.asker != nil {
			f.routing.tell(f, access.Done)
			f.routing = errand{}
		}
		r.advance(f)
	}
}
