package denylist

import (
	"strings"

	"github.com/ipfs/go-cid"
)

// contentPath returns the /ipfs/ or /ipns/ path that an entry of a list means.
// People paste addresses as they come across them: as a bare CID, an ipfs:// URI
// or a gateway's URL. What is none of those is returned as it is.
func contentPath(item string) string {
	scheme, rest, isURL := strings.Cut(item, "://")
	switch scheme = strings.ToLower(scheme); {
	case strings.HasPrefix(item, "/ipld/"):
		return "/ipfs/" + item[len("/ipld/"):]
	case strings.HasPrefix(item, "/"):
		return item
	case !isURL:
		root, _, _ := strings.Cut(item, "/")
		return namespaceOf(root) + item
	}
	if end := strings.IndexAny(rest, "?#"); end >= 0 {
		rest = rest[:end]
	}
	switch scheme {
	case "ipfs", "ipns":
		if strings.HasPrefix(rest, scheme+"/") { // ipfs://ipfs/CID, as in many NFTs
			return "/" + rest
		}
		return "/" + scheme + "/" + rest
	case "http", "https":
		host, path, _ := strings.Cut(rest, "/")
		if root := subdomainRoot(strings.ToLower(host)); root != "" {
			return root + "/" + path
		} else if strings.HasPrefix(path, "ipfs/") || strings.HasPrefix(path, "ipns/") {
			return "/" + path
		}
	}
	return item
}

// namespaceOf returns the start of the path of a bare CID or key, or nothing.
func namespaceOf(text string) string {
	if _, ok := multihashOf(text); !ok {
		return ""
	}
	// A key in base 58 is an identity multihash, whose first digit is 1.
	if c, err := cid.Decode(text); err == nil && c.Type() == cid.Libp2pKey || text[0] == '1' {
		return "/ipns/"
	}
	return "/ipfs/"
}

// subdomainRoot reads the host ROOT.ipfs.GATEWAY or ROOT.ipns.GATEWAY. It returns
// nothing for others, such as gateway.ipfs.io.
func subdomainRoot(host string) string {
	label, rest, _ := strings.Cut(host, ".")
	namespace, _, _ := strings.Cut(rest, ".")
	switch _, isCID := multihashOf(label); {
	case isCID && (namespace == "ipfs" || namespace == "ipns"):
		return "/" + namespace + "/" + label
	case namespace == "ipns" && strings.Contains(label, "-"):
		return "/ipns/" + strings.NewReplacer("--", "-", "-", ".").Replace(label)
	}
	return ""
}

// isPinListing reports whether the words after a CID are those of `ipfs pin ls`:
// the kind of pin, and maybe its name.
func isPinListing(item, rest string) bool {
	words := strings.Fields(rest)
	return len(words) > 0 && namespaceOf(item) != "" && (words[0] == "recursive" || words[0] == "direct" || words[0] == "indirect")
}
