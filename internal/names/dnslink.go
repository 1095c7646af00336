package names

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/sluice-gateway/sluice/block"
)

const (
	fixedTTL = time.Minute
	// maxQueries bounds the DNS queries under way, which outlive their clients.
	maxQueries = 256
	// hostPatience is how long HasLink waits.
	hostPatience = 500 * time.Millisecond

	// While DNS fails, an expired link is served for up to maxStale, as RFC 8767
	// describes. A client first waits stalePatience for a fresh one, unless a
	// look-up has failed within faultMemory.
	maxStale      = 72 * time.Hour
	stalePatience = 1800 * time.Millisecond
	faultMemory   = 30 * time.Second
)

// HasLink reports whether a DNS name had a DNSLink when DNS last told. It waits
// for DNS only briefly, and only if the name is new.
func (r *Resolver) HasLink(ctx context.Context, name Name) bool {
	patience := hostPatience
	if _, known := r.entries.GetIfPresent(name); known {
		patience = 0
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := r.lookUp(ctx, name); err == nil {
		return true
	}
	e, known := r.entries.GetIfPresent(name)
	return known && e.err == nil
}

// refreshDNSLink returns what DNS says of a name or, if it fails, what is known.
func (r *Resolver) refreshDNSLink(ctx context.Context, name Name, known *entry) *entry {
	e := r.fetchDNSLink(ctx, name)
	if e.err == nil || errors.Is(e.err, block.ErrNotFound) || !known.standsIn() {
		return e
	}
	return known.justFailed()
}

// giveUpOn counts a look-up that is late as failed, so that nobody else waits for
// it. If it still ends well, its answer takes over.
func (r *Resolver) giveUpOn(name Name, known *entry) {
	r.entries.ComputeIfPresent(name, func(e *entry) (*entry, otter.ComputeOp) {
		if e != known {
			return e, otter.CancelOp
		}
		return known.justFailed(), otter.WriteOp
	})
}

func (e entry) justFailed() *entry {
	e.failed = time.Now()
	return &e
}

// standsIn reports whether e is a DNSLink that may be served for want of a fresh one.
func (e *entry) standsIn() bool {
	return e != nil && e.err == nil && e.record.Bytes == nil && time.Since(e.expires) < maxStale
}

func (r *Resolver) fetchDNSLink(ctx context.Context, name Name) *entry {
	select {
	case r.queries <- struct{}{}:
		defer func() { <-r.queries }()
	default:
		return &entry{err: &block.BusyError{Reason: "dns", RetryAfter: time.Second}}
	}
	texts, ttl, err := r.texts(ctx, "_dnslink."+string(name))
	if err == nil {
		return chooseLink(name, texts, ttl)
	}
	r.faults.Warn("a DNS look-up failed", "name", string(name), "error", err.Error())
	// The error's own words would tell clients the resolver's address.
	if errors.Is(err, context.DeadlineExceeded) {
		return &entry{err: fmt.Errorf("no DNS answer for %s: %w", name, context.DeadlineExceeded)}
	}
	return &entry{err: fmt.Errorf("the DNS look-up of %s failed", name)}
}

func chooseLink(name Name, texts []string, ttl time.Duration) *entry {
	slices.Sort(texts) // of several links, DNSLink takes the first in this order
	for _, text := range texts {
		if value, ok := strings.CutPrefix(text, "dnslink="); ok {
			if l, err := parseLink(withNamespace(strings.TrimSpace(value))); err == nil {
				return &entry{link: l, expires: time.Now().Add(ttl)}
			}
		}
	}
	return &entry{err: fmt.Errorf("%w: _dnslink.%s has no TXT record with a valid DNSLink", block.ErrNotFound, name)}
}
