package dag

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// A response may hold freeNodes without asking, which is more than the nodes
	// above a leaf of an ordinary file come to, and maxOpenNodes in all.
	freeNodes    = 64 << 10
	maxOpenNodes = 24 << 20
	minHoldings  = 2 * maxOpenNodes // so that any one response fits, whatever the budget

	// A client may hold so many times what it leaves free. So the heaviest is
	// refused first, and there is always something left for a newcomer.
	newFactor, begunFactor = 2, 8
)

var errNoMemory = fmt.Errorf("open responses hold all the memory that they may: %w",
	&block.BusyError{Reason: "memory", RetryAfter: time.Second})

// holdings are the memory that open responses cannot go on without.
type holdings struct {
	limit int64
	total atomic.Int64

	mu       sync.Mutex
	byClient map[string]int64
	nodes    map[nodeKey]*heldNode
}

// A nodeKey tells nodes by their memory. Responses that have one copy of a block
// and of its index pay for it once.
type nodeKey struct {
	block *byte
	links *linkIndex
}

type heldNode struct {
	payer   string
	holders int
}

func (h *holdings) add(client string, n, factor int64) error {
	if h.byClient[client]+n > factor*(h.limit-h.total.Load()-n) {
		return errNoMemory
	}
	h.byClient[client] += n
	h.total.Add(n)
	return nil
}

func (h *holdings) remove(client string, n int64) {
	h.total.Add(-n)
	if h.byClient[client] -= n; h.byClient[client] == 0 {
		delete(h.byClient, client)
	}
}

// A Reader's account lists what it holds.
type account struct {
	begun bool
	bytes int64      // by Hold
	nodes []keptNode // from the root down
	size  int64      // of those nodes
}

type keptNode struct {
	size int64
	key  nodeKey // zero if it was free
}

func (a *account) factor() int64 {
	if a.begun {
		return begunFactor
	}
	return newFactor
}

// Commit says that the response has begun, and goes before those that have not.
func (r *Reader) Commit() { r.account.begun = true }

// Hold charges n bytes until Close. Its error is a *block.BusyError.
func (r *Reader) Hold(n int64) error {
	if n <= 0 {
		return nil
	}
	h := &r.Budget.holdings
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.add(r.Client, n, r.account.factor()); err != nil {
		return err
	}
	r.account.bytes += n
	return nil
}

// keep charges v's node while the blocks below it are read.
func (r *Reader) keep(v *Visit) error {
	a, kept := &r.account, keptNode{size: v.Node.footprint()}
	if a.size+kept.size > maxOpenNodes {
		return malformed(v.CID, "and the blocks above it take more than %d MiB", maxOpenNodes>>20)
	}
	if a.size+kept.size > freeNodes && len(v.Node.block) > 0 {
		kept.key = nodeKey{&v.Node.block[0], v.Node.links}
		h := &r.Budget.holdings
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.nodes[kept.key] == nil {
			if err := h.add(r.Client, kept.size, a.factor()); err != nil {
				return err
			}
			h.nodes[kept.key] = &heldNode{payer: r.Client}
		}
		h.nodes[kept.key].holders++
	}
	a.nodes, a.size = append(a.nodes, kept), a.size+kept.size
	return nil
}

// release undoes the last so many calls of keep.
func (r *Reader) release(count int) {
	a := &r.account
	for range count {
		last := len(a.nodes) - 1
		kept := a.nodes[last]
		a.nodes[last] = keptNode{}
		a.nodes, a.size = a.nodes[:last], a.size-kept.size
		if kept.key != (nodeKey{}) {
			r.Budget.holdings.releaseNode(kept)
		}
	}
}

func (h *holdings) releaseNode(kept keptNode) {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.nodes[kept.key]
	if held.holders--; held.holders == 0 {
		delete(h.nodes, kept.key)
		h.remove(held.payer, kept.size)
	}
}

// Close gives back all that the response holds.
func (r *Reader) Close() {
	r.release(len(r.account.nodes))
	if r.account.bytes > 0 {
		h := &r.Budget.holdings
		h.mu.Lock()
		defer h.mu.Unlock()
		h.remove(r.Client, r.account.bytes)
	}
	r.account = account{}
}
