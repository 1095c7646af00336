// Package names resolves /ipns names: keys, whose signed records it validates
// itself, and DNS names, by DNSLink.
package names

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/ratelog"
)

const (
	maxHops    = 32
	maxEntries = 4096
	maxTTL     = 24 * time.Hour
	missTTL    = 3 * time.Second
)

var (
	// ErrLoop says that names lead to one another and never to content.
	ErrLoop = errors.New("too many names")
	// ErrNotCached says that a name would have to be looked up.
	ErrNotCached = errors.New("not cached")
)

// Options configure a Resolver.
type Options struct {
	// Records offers the records that others have of a key to accept, one at a
	// time, and returns nil if one was accepted.
	Records func(ctx context.Context, key string, accept func([]byte) error) error
	// Fixed maps DNS names to content paths, in place of DNS.
	Fixed map[string]string
	// DNSServers maps suffixes, such as "eth" and "" for all, to a host and port
	// or an https:// URL. Other names go to the system's resolver.
	DNSServers map[string]string
	// Log is told when DNS fails. Nil means slog.Default.
	Log *slog.Logger
}

// A Resolver remembers each name for its TTL. It is safe for concurrent use.
type Resolver struct {
	opts    Options
	dns     *dnsClient
	texts   func(ctx context.Context, name string) ([]string, time.Duration, error) // of dns
	entries *otter.Cache[Name, *entry]
	lookups *singleflight.Group
	queries chan struct{} // a place for each DNS query under way
	faults  *ratelog.Logger

	cachedOnly bool
}

// An entry is the answer for one name. It is kept when it has expired, so that
// an older record cannot take its place, and a DNSLink outlasts its resolver.
type entry struct {
	link
	err     error
	expires time.Time
	record  Record
	failed  time.Time // when DNS last failed to renew it
}

// New returns a Resolver.
func New(opts Options) *Resolver {
	dns := newDNSClient(opts.DNSServers)
	return &Resolver{
		opts: opts, dns: dns, texts: dns.texts,
		entries: otter.Must(&otter.Options[Name, *entry]{MaximumSize: maxEntries}),
		lookups: new(singleflight.Group),
		queries: make(chan struct{}, maxQueries),
		faults:  ratelog.New(opts.Log, time.Minute, 3),
	}
}

// Close ends the idle connections to resolvers.
func (r *Resolver) Close() { r.dns.http.CloseIdleConnections() }

// CachedOnly returns a view of r that asks nobody, and fails with ErrNotCached
// where it would have to.
func (r *Resolver) CachedOnly() *Resolver {
	view := *r
	view.cachedOnly = true
	return &view
}

// A Resolution is where a name leads.
type Resolution struct {
	Root cid.Cid
	Path []string
	// TTL is how much longer that holds.
	TTL time.Duration
}

// Resolve follows a name to a CID. It calls check for each name on the way,
// with the path that the names before it have added, before looking it up.
func (r *Resolver) Resolve(ctx context.Context, name Name, check func(Name, []string) error) (Resolution, error) {
	first, resolved := name, Resolution{TTL: maxTTL}
	for range maxHops {
		if err := check(name, resolved.Path); err != nil {
			return Resolution{}, err
		}
		e, err := r.lookUp(ctx, name)
		if err != nil {
			return Resolution{}, err
		}
		resolved.Path = slices.Concat(e.path, resolved.Path)
		resolved.TTL = min(resolved.TTL, max(time.Until(e.expires), 0))
		if resolved.Root, name = e.root, e.name; name == "" {
			return resolved, nil
		}
	}
	return Resolution{}, fmt.Errorf("%w: %s does not lead to a CID within %d of them", ErrLoop, first, maxHops)
}

// Record returns the valid record of a key.
func (r *Resolver) Record(ctx context.Context, key Name) (Record, error) {
	e, err := r.lookUp(ctx, key)
	if err != nil {
		return Record{}, err
	}
	record := e.record
	record.TTL = max(min(record.TTL, time.Until(record.validity)), 0)
	return record, nil
}

func (r *Resolver) lookUp(ctx context.Context, name Name) (*entry, error) {
	if value, ok := r.opts.Fixed[string(name)]; ok {
		e := chooseLink(name, []string{"dnslink=" + value}, fixedTTL)
		return e, e.err
	}
	known, ok := r.entries.GetIfPresent(name)
	if ok && (time.Now().Before(known.expires) || time.Since(known.failed) < missTTL) {
		return known, known.err
	}
	if r.cachedOnly {
		return nil, fmt.Errorf("%w: /ipns/%s", ErrNotCached, name)
	}
	// The look-up is shared, so it does not end with the client that began it.
	result := r.lookups.DoChan(string(name), func() (any, error) {
		return r.refresh(context.WithoutCancel(ctx), name), nil
	})
	var impatient <-chan time.Time
	if known.standsIn() {
		if time.Since(known.failed) < faultMemory {
			return known, nil
		}
		impatient = time.After(stalePatience)
	}
	select {
	case done := <-result:
		e := done.Val.(*entry)
		return e, e.err
	case <-impatient:
		r.giveUpOn(name, known)
		return known, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Resolver) refresh(ctx context.Context, name Name) (e *entry) {
	// Read only now, since another look-up may have ended with a newer record.
	known, _ := r.entries.GetIfPresent(name)
	if name.IsKey() {
		e = r.fetchRecord(ctx, name, known)
	} else {
		e = r.refreshDNSLink(ctx, name, known)
	}
	missing := errors.Is(e.err, block.ErrNotFound)
	if missing {
		e.expires = time.Now().Add(missTTL)
	}
	if e.err == nil || known == nil || known.err != nil || missing && !name.IsKey() {
		r.entries.Set(name, e)
	}
	return e
}
