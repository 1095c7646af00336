package proxy

import (
	"strings"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/internal/access"
	"github.com/sluice-gateway/sluice/internal/server"
)

const maxRecipeKey = 1 << 10

// A hotTable holds recipes by all that can make two plain GETs differ.
type hotTable struct {
	capacity int64

	mu      sync.RWMutex
	recipes map[string]*recipe
	bytes   int64
}

// hotCapacity leaves room for the recipes of about as many small files as the
// memory cache holds.
func hotCapacity(memoryCache int64) int64 { return max(memoryCache/8, 1<<20) }

func (h *Handler) appendHotKey(key []byte, head *server.Head) []byte {
	key = append(append(key, head.Target...), '\n')
	key = append(append(key, head.Host...), '\n')
	key = append(append(key, head.Accept...), '\n')
	if len(head.ForwardedHost) > 0 && h.trusts(head.Peer) {
		key = append(key, head.ForwardedHost...)
	}
	return key
}

// understands reports whether no header of a request can change its answer
// unseen. The one that names the client counts only for shares of the upstreams.
func (h *Handler) understands(head *server.Head) bool {
	return len(head.Unlisted) == 0 || strings.EqualFold(string(head.Unlisted), h.opts.ClientHeader)
}

// learn keeps the recipe of a finished response, and reports whether it was
// known already, which makes it worth the express lane.
func (t *hotTable) learn(x *exchange) (known bool) {
	var head server.Head
	if !head.Read(x.r) || !x.understands(&head) {
		return false
	}
	key := x.appendHotKey(make([]byte, 0, 256), &head)
	if old := t.get(key); old != nil && old.rules == x.rules {
		return true
	}
	if len(key) <= maxRecipeKey && x.recipe.setHeader(x.w.Header()) {
		t.put(string(key), x.recipe)
	}
	return false
}

func (t *hotTable) put(key string, r *recipe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recipes == nil {
		t.recipes = map[string]*recipe{}
	}
	t.remove(key)
	t.bytes += r.footprint(key)
	for victim, old := range t.recipes { // at random: a hot one is soon back
		if t.bytes <= t.capacity && old.rules == r.rules {
			break
		}
		t.remove(victim)
	}
	t.recipes[key] = r
}

func (t *hotTable) remove(key string) {
	if r := t.recipes[key]; r != nil {
		t.bytes -= r.footprint(key)
		delete(t.recipes, key)
	}
}

func (t *hotTable) get(key []byte) *recipe {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.recipes[string(key)]
}

// Express repeats a response or one range of it from its recipe, if the blocks
// are in memory and the lists have not changed. It is for server.Options.
func (h *Handler) Express(head *server.Head, reply *server.Reply) bool {
	reply.Scratch = h.appendHotKey(reply.Scratch[:0], head)
	r := h.hot.get(reply.Scratch)
	if r == nil || r.rules != h.opts.Lists.Current() || !h.understands(head) {
		return false
	}
	status, span, ok := r.choose(head.Range)
	if !ok {
		return false
	}
	if reply.Body, ok = r.appendBody(reply.Body, span, h.opts.Blocks.Cached); !ok {
		return false
	}
	id := appendRequestID(reply.Scratch[:0], head.RequestID)
	reply.Header = append(r.appendHeader(reply.Header, status, span), "X-Request-Id: "...)
	reply.Header = append(append(reply.Header, id...), "\r\n"...)

	took := time.Since(head.Time)
	h.opts.Metrics.Response(status, r.label, took, length(span))
	if h.opts.AccessLog || h.opts.Tracer != nil {
		h.recordExpress(head, access.Record{ID: string(id), Format: r.label, Status: status, Bytes: length(span), FirstByte: took, Took: took})
	}
	return true
}
