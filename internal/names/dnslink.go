package names

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// dnsTTL stands in for a TXT record's own, which Go's resolver does not tell.
	dnsTTL      = time.Minute
	dnsTimeout  = 10 * time.Second
	dnsPatience = 500 * time.Millisecond
	// maxQueries bounds the DNS queries under way, which outlive their clients.
	maxQueries = 256
)

func newDNS(server string) *net.Resolver {
	if server == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}}
}

// HasLink reports whether a DNS name had a DNSLink when DNS last told. It waits
// for DNS only briefly, and only if the name is new.
func (r *Resolver) HasLink(ctx context.Context, name Name) bool {
	patience := dnsPatience
	if _, known := r.entries.GetIfPresent(name); known {
		patience = 0
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = r.lookUp(ctx, name)
	e, known := r.entries.GetIfPresent(name)
	return known && e.err == nil
}

func (r *Resolver) fetchDNSLink(ctx context.Context, name Name) *entry {
	texts, err := r.texts(ctx, name)
	if err != nil {
		return &entry{err: err}
	}
	slices.Sort(texts) // of several links, DNSLink takes the first in this order
	for _, text := range texts {
		if value, ok := strings.CutPrefix(text, "dnslink="); ok {
			if l, err := parseLink(strings.TrimSpace(value)); err == nil {
				return &entry{link: l, expires: time.Now().Add(dnsTTL)}
			}
		}
	}
	return &entry{err: fmt.Errorf("%w: _dnslink.%s has no TXT record with a valid DNSLink", block.ErrNotFound, name)}
}

// texts returns the TXT records for a name, which are none if it does not exist.
func (r *Resolver) texts(ctx context.Context, name Name) ([]string, error) {
	if value, ok := r.opts.Fixed[string(name)]; ok {
		return []string{"dnslink=" + value}, nil
	}
	select {
	case r.queries <- struct{}{}:
		defer func() { <-r.queries }()
	default:
		return nil, &block.BusyError{Reason: "dns", RetryAfter: time.Second}
	}
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	texts, err := r.dns.LookupTXT(ctx, "_dnslink."+string(name)+".")

	// The resolver's own words would tell clients its address.
	switch dns, ok := errors.AsType[*net.DNSError](err); {
	case err == nil, ok && dns.IsNotFound:
		return texts, nil
	case ok && dns.IsTimeout:
		return nil, fmt.Errorf("no DNS answer for %s: %w", name, context.DeadlineExceeded)
	}
	return nil, fmt.Errorf("the DNS look-up of %s failed", name)
}
