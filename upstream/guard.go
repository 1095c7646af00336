package upstream

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
)

var errPrivate = errors.New("refused to connect to a private address")

// reserved lists the ranges that netip counts as global unicast, but that are
// not on the public internet or may be translated to what is not.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"), // carrier-grade NAT, and some clouds' own services
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/96"),        // IPv4-compatible
	netip.MustParsePrefix("64:ff9b::/32"), // NAT64
	netip.MustParsePrefix("2001::/32"),    // Teredo
	netip.MustParsePrefix("2002::/16"),    // 6to4
	netip.MustParsePrefix("fec0::/10"),    // site-local
}

// refusePrivate is a net.Dialer's Control. It sees the very address that is
// being dialled, so neither DNS nor a redirect gets around it.
func refusePrivate(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	addr := target.Addr().Unmap().WithZone("")
	if err != nil || !addr.IsGlobalUnicast() || addr.IsPrivate() ||
		slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		return errPrivate
	}
	return nil
}

// unguarded takes the place of a caller's transport that would have to be guarded.
type unguarded struct{}

func (unguarded) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("PublicOnly cannot guard the caller's own Transport")
}
