package bitswap

import (
	"container/list"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/retriever"
)

const (
	// A transfer that the peer has left alone for restTime gives up its session and
	// its read-ahead. Its links are kept for linkLife, since the peer may only be slow.
	restTime = 3 * time.Second
	linkLife = 2 * time.Minute
	// maxRecent is how many are kept for their links.
	maxRecent = 256
)

// A transfer is what a response is in HTTP: a block that a peer asked for out of
// the blue, and all that it goes on to ask for below that. A want does not name
// its root, but upstreams are chosen and providers found by that, and what has
// begun is not to be refused block by block.
type transfer struct {
	root cid.Cid
	// links are those of the blocks that were sent, in the order of a walk, but for
	// the ones that have been sent in their turn.
	links list.List
	work  dag.Work // 0 until a block with links has been sent
	used  time.Time
	place *list.Element // among the recent ones
	last  bool          // it was under way when the server began to leave

	wants    int // unanswered
	retrying int // of those, how many wait for another try
	window

	// These are of the session, which is nil until one is needed and after a pause.
	session *retriever.Session
	leave   context.CancelFunc // tells it that the peer has lost interest
	bytes   int64              // sent
	err     error
}

func (r *remote) begin(root cid.Cid) *transfer {
	t := &transfer{root: root}
	r.transfers[t] = struct{}{}
	return t
}

// sessionOf returns a transfer's session. A new one is admitted as a request is.
func (r *remote) sessionOf(t *transfer) *retriever.Session {
	if t.session != nil {
		return t.session
	}
	var ctx context.Context
	ctx, t.leave = context.WithCancel(r.ctx)
	id := "bitswap-" + r.name + "-" + strconv.FormatInt(r.server.serial.Add(1), 10)
	t.session, t.bytes, t.err = r.server.opts.Blocks.Open(ctx, retriever.Request{Root: t.root, ID: id, Client: r.name}), 0, nil
	if t.work > 0 {
		t.session.Expect(t.work)
	}
	return t.session
}

// expect notes that a transfer's root was only the first of many blocks.
func (r *remote) expect(t *transfer, work dag.Work) {
	if t.place != nil {
		return
	}
	if r.recent.Len() >= maxRecent {
		r.forgetOldest()
	}
	if t.work, t.place = work, r.recent.PushBack(t); t.session != nil {
		t.session.Expect(work)
	}
}

// countWants notes that a transfer has so many wants more.
func (r *remote) countWants(t *transfer, more int) {
	if t.wants, t.used = t.wants+more, time.Now(); t.place != nil {
		r.recent.MoveToBack(t.place)
	}
}

// settle ends what is over. A session that has failed ends too, since it may have
// been refused for good, and the peer's next want deserves a new hearing.
func (r *remote) settle(t *transfer) {
	switch {
	case t.wants == 0 && t.links.Len() == 0:
		r.forget(t)
	case t.wants == t.retrying && t.err != nil && !errors.Is(t.err, context.Canceled):
		r.rest(t)
	}
}

func (r *remote) reviewTransfer(t *transfer, now time.Time) {
	switch idle := now.Sub(t.used); {
	case t.wants > 0:
	case idle >= linkLife:
		r.forget(t)
	case idle >= restTime:
		r.rest(t)
	}
}

// rest ends a transfer's session and its read-ahead. It must have no want that is
// being fetched.
func (r *remote) rest(t *transfer) {
	if t.session == nil {
		return
	}
	r.closeWindow(t)
	if errors.Is(t.err, context.Canceled) {
		t.leave()
	}
	t.session.Close(t.bytes, t.err)
	t.leave()
	t.session = nil
}

func (r *remote) forget(t *transfer) {
	r.rest(t)
	for t.links.Len() > 0 {
		r.unlink(t.links.Front().Value.(*link))
	}
	if t.place != nil {
		r.recent.Remove(t.place)
	}
	if delete(r.transfers, t); t.last || !r.leaving {
		r.lastUse = t.used
	}
}

// forgetOldest ends the transfer that the peer has left alone for longest, and
// reports whether there was one.
func (r *remote) forgetOldest() bool {
	for at := r.recent.Front(); at != nil; at = at.Next() {
		if t := at.Value.(*transfer); t.wants == 0 {
			r.forget(t)
			return true
		}
	}
	return false
}
