package retriever

import (
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// missLife is how long a block that nobody had is not asked for again.
	missLife = 3 * time.Second
	// lackLife is how long a source that lacked a root is asked last for it.
	lackLife = 30 * time.Second
	// A source that has a root, but misses so many of its blocks in a row, is
	// taken to lack it.
	missesInARow = 3

	generationSize = 1 << 14
)

// A stance is what is known of a source and a root.
type stance int

const (
	untold stance = iota
	holds
	finds // it gets the blocks from elsewhere, so only-if-cached is of no use
	lacks
)

// A trail is what is known of where a root's blocks are. It only decides whom
// to ask first: before a block is given up, everybody has been asked for it.
type trail struct {
	root     cid.Cid
	notes    []note
	surveyed time.Time
	routing
}

type note struct {
	source *source
	stance stance
	at     time.Time
	misses int
}

func (r *Retriever) trailOf(root cid.Cid) *trail {
	key := block.Key(root)
	t, ok := r.trails.get(key)
	if !ok {
		t = &trail{root: root}
		for _, s := range r.sources {
			s.forgive()
		}
	}
	r.trails.put(key, t)
	return t
}

func (t *trail) note(s *source) *note {
	for i := range t.notes {
		if t.notes[i].source == s {
			return &t.notes[i]
		}
	}
	t.notes = append(t.notes, note{source: s})
	return &t.notes[len(t.notes)-1]
}

func (t *trail) stance(s *source, now time.Time) stance {
	n := t.note(s)
	if n.stance == lacks && now.Sub(n.at) > lackLife {
		return untold
	}
	return n.stance
}

func (t *trail) heldBy(s *source) bool {
	stance := t.note(s).stance
	return stance == holds || stance == finds
}

// found notes that s has a block of the root, or came by one after a search.
func (t *trail) found(s *source, searched bool, now time.Time) {
	if t.stance(s, now) == untold {
		s.guessed(true)
	}
	n := t.note(s)
	if searched {
		n.stance = finds
	} else if n.stance != finds {
		n.stance = holds
	}
	n.misses = 0
}

// missed notes that s lacks a block of the root.
func (t *trail) missed(s *source, now time.Time) {
	if t.stance(s, now) == untold {
		s.guessed(false)
	}
	held, n := t.heldBy(s), t.note(s)
	if n.misses++; !held || n.misses >= missesInARow {
		n.stance, n.at = lacks, now
	}
}

// A miss is the remembered answer for a block that nobody had.
type miss struct {
	err   error
	root  cid.Cid // routers may know better for another root
	until time.Time
}

// A recent is a map that forgets what was put longest ago, a generation at a
// time.
type recent[V any] struct{ young, old map[string]V }

func (r *recent[V]) get(key string) (V, bool) {
	if v, ok := r.young[key]; ok {
		return v, true
	}
	v, ok := r.old[key]
	return v, ok
}

func (r *recent[V]) each(do func(V)) {
	for _, generation := range []map[string]V{r.young, r.old} {
		for _, v := range generation {
			do(v)
		}
	}
}

func (r *recent[V]) put(key string, v V) {
	if r.young == nil || len(r.young) >= generationSize {
		r.young, r.old = map[string]V{}, r.young
	}
	r.young[key] = v
}
