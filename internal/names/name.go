package names

import (
	"fmt"
	"strings"

	"github.com/ipfs/boxo/ipns"
	"github.com/ipfs/go-cid"
	"golang.org/x/net/idna"
)

// A Name is what follows /ipns/, in its one canonical spelling: a key as a
// CIDv1 in base 36, or a DNS name in lower-case ASCII.
type Name string

// dnsProfile lets hyphens be, since DNS allows names such as ab--cd.example.
var dnsProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.VerifyDNSLength(true))

// Parse reads a key in any spelling, or a DNS name.
func Parse(text string) (Name, error) {
	if strings.Contains(text, ".") {
		host, err := dnsProfile.ToASCII(strings.TrimSuffix(text, "."))
		if err != nil || !isDNSName(host) {
			return "", fmt.Errorf("%q is not a DNS name", text)
		}
		return Name(host), nil
	}
	key, err := ipns.NameFromString(text)
	if c, cidErr := cid.Decode(text); err != nil && cidErr == nil { // a key under another codec
		key, err = ipns.NameFromCid(cid.NewCidV1(cid.Libp2pKey, c.Hash()))
	}
	if err != nil {
		return "", fmt.Errorf("%q is neither an IPNS key nor a DNS name", text)
	}
	return Name(key.String()), nil
}

// isDNSName refuses a hyphen at either end of a label, with which two names
// would have the same subdomain, and so share an origin.
func isDNSName(host string) bool {
	dotted := "." + host + "."
	return strings.Contains(host, ".") && strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == "" &&
		!strings.Contains(dotted, ".-") && !strings.Contains(dotted, "-.")
}

// IsKey reports whether the name is resolved by a signed record, not by DNS.
func (n Name) IsKey() bool { return !strings.Contains(string(n), ".") }

// A link is what a name points to: a CID or another name, and a path below it.
type link struct {
	root cid.Cid
	name Name
	path []string
}

func parseLink(value string) (l link, err error) {
	parts := strings.FieldsFunc(value, func(r rune) bool { return r == '/' })
	switch {
	case len(parts) >= 2 && value[0] == '/' && parts[0] == "ipfs":
		l.root, err = cid.Decode(parts[1])
	case len(parts) >= 2 && value[0] == '/' && parts[0] == "ipns":
		l.name, err = Parse(parts[1])
	default:
		return l, fmt.Errorf("%.100q is not an /ipfs or /ipns path", value)
	}
	l.path = parts[2:]
	return l, err
}

// withNamespace completes the older form of a DNSLink, which begins with a CID.
func withNamespace(value string) string {
	root, _, _ := strings.Cut(value, "/")
	switch c, err := cid.Decode(root); {
	case err != nil:
		return value
	case c.Type() == cid.Libp2pKey:
		return "/ipns/" + value
	}
	return "/ipfs/" + value
}
