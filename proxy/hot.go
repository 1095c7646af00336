package proxy

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/denylist"
	"github.com/sluice-gateway/sluice/internal/server"
)

const (
	maxRecipes     = 16 << 20 // bytes
	maxRecipeKey   = 1 << 10
	maxRecipeParts = 64
	// maxRecipeSize bounds a recipe's blocks, since a client that stops reading
	// keeps them all in memory.
	maxRecipeSize = block.MaxSize
)

// A recipe is how to repeat a response without parsing or walking anything: its
// headers, and where in which blocks its body lies. It holds no block, so the
// memory cache alone decides what stays in memory.
type recipe struct {
	header []byte
	parts  []part
	size   int64
	blocks int // their bytes, added up
	label  string
	rules  *denylist.Rules // that allowed it
}

type part struct {
	key      string
	from, to int
}

// newRecipe returns nil unless the response is one to repeat: immutable, small,
// and asked for before, which is why it needed no upstream.
func (x *exchange) newRecipe(size int64) *recipe {
	if size > maxRecipeSize || x.address.name != "" || x.isHead() || x.session == nil || x.session.ServedBy() != "" {
		return nil
	}
	return &recipe{size: size, label: x.label, rules: x.rules}
}

// add returns the recipe with one more piece, or nil if it cannot have it.
func (r *recipe) add(p piece) *recipe {
	if r == nil || p.from.Key() == "" || len(r.parts) == maxRecipeParts {
		return nil
	}
	// A piece is a slice of its block, so their capacities end together.
	data := p.from.Data()
	if r.blocks += len(data); r.blocks > maxRecipeSize {
		return nil
	}
	from := cap(data) - cap(p.bytes)
	if from < 0 || from+len(p.bytes) > len(data) || !bytes.Equal(data[from:from+len(p.bytes)], p.bytes) {
		return nil
	}
	r.parts = append(r.parts, part{p.from.Key(), from, from + len(p.bytes)})
	return r
}

// footprint is the memory that keeping the recipe takes.
func (r *recipe) footprint(key string) int {
	const overhead, perPart = 192, 96
	return overhead + len(key) + cap(r.header) + perPart*cap(r.parts)
}

// A hotTable holds recipes by all that can make two plain GETs differ.
type hotTable struct {
	mu      sync.RWMutex
	recipes map[string]*recipe
	bytes   int
}

func (h *Handler) appendHotKey(key []byte, head *server.Head) []byte {
	key = append(append(key, head.Target...), '\n')
	key = append(append(key, head.Host...), '\n')
	key = append(append(key, head.Accept...), '\n')
	if len(head.ForwardedHost) > 0 && h.trusts(head.Peer) {
		key = append(key, head.ForwardedHost...)
	}
	return key
}

// learn keeps the recipe of a finished response, and reports whether it was
// known already, which makes it worth the express lane.
func (t *hotTable) learn(x *exchange) (known bool) {
	header := x.r.Header
	if len(header["Accept"]) > 1 || len(header["X-Forwarded-Host"]) > 1 {
		return false
	}
	key := x.appendHotKey(nil, &server.Head{
		Target: []byte(x.r.RequestURI), Host: []byte(x.r.Host), Accept: []byte(header.Get("Accept")),
		ForwardedHost: []byte(header.Get("X-Forwarded-Host")), Peer: peerOf(x.r),
	})
	if old := t.get(key); old != nil && old.rules == x.rules || len(key) > maxRecipeKey {
		return old != nil
	}

	text := bytes.NewBufferString("HTTP/1.1 200 OK\r\nServer-Timing: cache;desc=hit\r\n")
	_ = x.w.Header().WriteSubset(text, map[string]bool{"Connection": true, "Server-Timing": true, "X-Request-Id": true})
	x.recipe.header = bytes.Clone(text.Bytes())
	t.put(string(key), x.recipe)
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
		if t.bytes <= maxRecipes && old.rules == r.rules {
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

// Express repeats a response from its recipe, if all its blocks are in memory
// and the lists have not changed. It is for server.Options.
func (h *Handler) Express(head *server.Head, reply *server.Reply) bool {
	reply.Scratch = h.appendHotKey(reply.Scratch[:0], head)
	r := h.hot.get(reply.Scratch)
	if r == nil || r.rules != h.opts.Lists.Current() {
		return false
	}
	for _, p := range r.parts {
		b, ok := h.opts.Blocks.Cached(p.key)
		if !ok {
			return false
		}
		reply.Body = append(reply.Body, b.Data()[p.from:p.to])
	}
	id := appendRequestID(reply.Scratch[:0], head.RequestID)
	reply.Header = append(append(reply.Header, r.header...), "X-Request-Id: "...)
	reply.Header = append(append(reply.Header, id...), "\r\n"...)

	took := time.Since(head.Time)
	h.opts.Metrics.Response(http.StatusOK, r.label, took, r.size)
	if h.opts.AccessLog || h.opts.Tracer != nil {
		h.recordExpress(head, id, r, took)
	}
	return true
}
