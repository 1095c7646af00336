package oci

import (
	"sync"
	"time"
)

const (
	redirectLife = time.Minute
	maxRedirects = 1024
)

// redirects remember where a registry keeps its blobs. That saves each range a
// round trip, and the registry a request that it may count.
type redirects struct {
	mu    sync.Mutex
	to    map[string]string // by digest
	since time.Time
}

func (r *redirects) get(digest string) (location string, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	location, ok = r.to[digest]
	return location, ok && time.Since(r.since) < redirectLife
}

func (r *redirects) put(digest, location string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) >= redirectLife || len(r.to) >= maxRedirects {
		r.to, r.since = map[string]string{}, time.Now()
	}
	r.to[digest] = location
}

func (r *redirects) forget(digest string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.to, digest)
}
