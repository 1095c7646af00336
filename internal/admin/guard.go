package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// proxyHeaders show that the peer is only passing on somebody else's request.
var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"}

// guard returns why a request may change nothing, or nil.
func (a *Admin) guard(r *http.Request) error {
	if new(http.CrossOriginProtection).Check(r) != nil {
		return Failure{http.StatusForbidden, errors.New("another site's page may not use this route")}
	}
	token, err := a.options.Token()
	switch {
	case err != nil:
		return Failure{http.StatusInternalServerError, errors.New("the gateway cannot read its token; see its log")}
	case token == "" && !fromThisMachine(r):
		return Failure{http.StatusForbidden, errors.New("this route answers only on loopback, unless GATEWAY_ADMIN_TOKEN is set")}
	case token != "" && !bears(r, token):
		return Failure{http.StatusUnauthorized, errors.New("this route needs the admin token that the gateway is running with")}
	}
	return nil
}

// fromThisMachine looks at the host too. A page whose own name has been made to
// resolve to loopback is of the same origin, and only that name gives it away.
func fromThisMachine(r *http.Request) bool {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	name := (&url.URL{Host: r.Host}).Hostname()
	host, _ := netip.ParseAddr(name)
	proxied := slices.ContainsFunc(proxyHeaders, func(header string) bool { return r.Header[header] != nil })
	return peer.Addr().IsLoopback() && !proxied && (host.IsLoopback() || strings.EqualFold(name, "localhost"))
}

// bears compares hashes, so that its time tells nothing, not even the length.
func bears(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
