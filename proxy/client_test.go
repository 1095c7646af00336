package proxy

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
)

func TestClientsAreToldApartByWhatATrustedProxySays(t *testing.T) {
	h := &Handler{opts: Options{ClientHeader: "X-Tenant", TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}}
	client := func(peer string, headers ...string) string {
		r := &http.Request{RemoteAddr: peer, Header: http.Header{}}
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			r.Header.Add(name, value)
		}
		return h.clientOf(r)
	}
	const proxy = "10.0.0.1:80"
	for _, c := range []struct{ got, want string }{
		{client("192.0.2.1:80", "X-Tenant: forged", "X-Forwarded-For: 192.0.2.9"), "192.0.2.1"},
		{client("[::ffff:192.0.2.1]:80"), "192.0.2.1"},
		{client("[2001:db8:0:1:2:3:4:5%eth0]:80"), "2001:db8:0:1::/64"},
		{client(proxy), "10.0.0.1"},
		{client(proxy, "X-Forwarded-For: 192.0.2.9, 192.0.2.1 ,10.0.0.2"), "192.0.2.1"},
		{client(proxy, "X-Forwarded-For: 192.0.2.9", "X-Forwarded-For: 192.0.2.1:5000"), "192.0.2.1"},
		{client(proxy, "X-Forwarded-For: [2001:db8::7]:5000"), "2001:db8::/64"},
		{client(proxy, "X-Forwarded-For: 192.0.2.9, unknown"), "10.0.0.1"},
		{client(proxy, "X-Tenant: forged", "X-Tenant: acme", "X-Forwarded-For: 192.0.2.1"), "acme"},
		{client(proxy, "X-Tenant: ", "X-Forwarded-For: 192.0.2.1"), "192.0.2.1"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
	long := "X-Tenant: " + strings.Repeat("é", 5000)
	if a, b := client(proxy, long+"a"), client(proxy, long+"b"); a == b || len(a) > maxClientName {
		t.Errorf("two long names became %q and %q", a, b)
	}
}
