package proxy

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multibase"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/names"
	"github.com/sluice-gateway/sluice/internal/spelling"
)

const maxLabel = 63 // characters in one label of a DNS name

// byHost serves the requests whose host names their root.
func (h *Handler) byHost(next http.Handler) http.Handler {
	if len(h.opts.SubdomainHosts) == 0 && len(h.opts.DNSLinkHosts) == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := h.host(r)
		if root, namespace, gateway, ok := h.splitSubdomain(host); ok {
			h.handle(func(x *exchange) error { return x.serveSubdomain(root, namespace, gateway) })(w, r)
		} else if !h.isSubdomainHost(host) && h.servesDNSLink(r, host) {
			h.handle(func(x *exchange) error { return x.serveDNSLink(host) })(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func peerOf(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	return peer.Addr()
}

func (h *Handler) trusts(peer netip.Addr) bool {
	peer = peer.Unmap().WithZone("")
	return slices.ContainsFunc(h.opts.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(peer) })
}

// forwarded returns a header's first value if a trusted proxy sent it.
func (h *Handler) forwarded(r *http.Request, name string) string {
	value, _, _ := strings.Cut(r.Header.Get(name), ",")
	if value == "" || !h.trusts(peerOf(r)) {
		return ""
	}
	return strings.TrimSpace(value)
}

// host returns the host and port that the client asked for, or nothing if that
// is not fit for a URL.
func (h *Handler) host(r *http.Request) string {
	host := strings.ToLower(cmp.Or(h.forwarded(r, "X-Forwarded-Host"), r.Host))
	name, port, _ := strings.Cut(host, ":")
	if strings.ContainsFunc(name, func(c rune) bool { return c > '~' || !unreserved(byte(c)) }) || strings.Trim(port, "0123456789") != "" {
		return ""
	}
	return host
}

func (x *exchange) scheme() string {
	if strings.EqualFold(x.forwarded(x.r, "X-Forwarded-Proto"), "https") {
		return "https"
	}
	return "http"
}

func hostname(host string) string {
	name, _, _ := strings.Cut(host, ":")
	return strings.TrimSuffix(name, ".")
}

func (h *Handler) isSubdomainHost(host string) bool {
	return slices.Contains(h.opts.SubdomainHosts, host) || slices.Contains(h.opts.SubdomainHosts, hostname(host))
}

// splitSubdomain takes apart <root>.<namespace>.<gateway>.
func (h *Handler) splitSubdomain(host string) (root, namespace, gateway string, ok bool) {
	labels := strings.Split(host, ".")
	for i := len(labels) - 2; i > 0; i-- {
		if namespace = labels[i]; namespace == "ipfs" || namespace == "ipns" {
			if gateway = strings.Join(labels[i+1:], "."); h.isSubdomainHost(gateway) {
				return strings.Join(labels[:i], "."), namespace, gateway, true
			}
		}
	}
	return "", "", "", false
}

// servesDNSLink reports whether a host is a site of its own. One that only a
// wildcard matches must have a DNSLink, since it may be the gateway's own name.
func (h *Handler) servesDNSLink(r *http.Request, host string) bool {
	name, wild := hostname(host), false
	for _, pattern := range h.opts.DNSLinkHosts {
		if pattern == host || pattern == name {
			return true
		}
		suffix, isWild := strings.CutPrefix(pattern, "*")
		wild = wild || isWild && (strings.HasSuffix(name, suffix) || strings.HasSuffix(host, suffix))
	}
	if !wild || net.ParseIP(name) != nil || !strings.Contains(name, ".") {
		return false
	}
	if strings.HasPrefix(r.URL.Path, "/ipfs/") || strings.HasPrefix(r.URL.Path, "/ipns/") {
		return h.opts.Names.HasLink(r.Context(), names.Name(name)) // these must outlast a fault of DNS
	}
	_, err := h.resolver(r).Resolve(r.Context(), names.Name(name), func(names.Name, []string) error { return nil })
	return !errors.Is(err, block.ErrNotFound)
}

func (x *exchange) serveDNSLink(host string) (err error) {
	if x.address, err = parseAddress("/ipns/" + hostname(host) + x.r.URL.Path); err != nil {
		return err
	}
	x.address.host = host
	return x.serveContent()
}

func (x *exchange) serveSubdomain(root, namespace, gateway string) (err error) {
	given := root
	root = rootOfLabel(namespace, root)
	if x.address, err = parseAddress("/" + namespace + "/" + root + cmp.Or(x.r.URL.Path, "/")); err != nil {
		return err
	}
	if !strings.Contains(root, ".") { // each CID or key has just one origin
		label, err := x.address.label()
		if err != nil {
			return err
		}
		if label != given {
			return x.redirectToSubdomain(gateway)
		}
	}
	x.address.host, x.address.gateway = given+"."+namespace+"."+gateway, gateway
	return x.serveContent()
}

// rootOfLabel undoes what label does to a DNS name.
func rootOfLabel(namespace, label string) string {
	if namespace == "ipns" && !strings.Contains(label, ".") && strings.Contains(label, "-") {
		return spelling.NameInLabel(label)
	}
	return label
}

func (x *exchange) redirectToSubdomain(gateway string) error {
	label, err := x.address.label()
	if err != nil {
		return err
	}
	host := label + "." + x.address.namespace + "." + gateway
	return x.redirect(http.StatusMovedPermanently, x.withQuery(x.scheme()+"://"+host+escapePath(cmp.Or(x.address.rest(), "/"))))
}

// label returns the root as one DNS label, which a wildcard certificate covers.
func (a address) label() (string, error) {
	label := strings.NewReplacer("-", "--", ".", "-").Replace(a.canonicalRoot())
	if len(label) > maxLabel && a.namespace == "ipfs" {
		label = cid.NewCidV1(a.cid.Type(), a.cid.Hash()).Encode(multibase.MustNewEncoder(multibase.Base36))
	}
	if len(label) <= maxLabel {
		return label, nil
	}
	kind := "CID"
	if a.namespace == "ipns" {
		kind = "name"
	}
	return "", statusErrorf(http.StatusBadRequest, "%s incompatible with DNS label length limit of %d: %s", kind, maxLabel, a.root)
}
