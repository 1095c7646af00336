package denylist

import (
	"strings"

	"github.com/sluice-gateway/sluice/internal/spelling"
)

// contentPath returns the /ipfs/ or /ipns/ path that an entry of a list means.
// A double hash, and what means no path, is returned as it is.
func contentPath(item string) string {
	if rest, ok := strings.CutPrefix(item, "/ipld/"); ok {
		return "/ipfs/" + rest
	}
	if strings.HasPrefix(item, "//") {
		return item
	}
	if path, ok := spelling.ContentPath(item); ok {
		return path
	}
	return item
}

// isPinListing reports whether the words after a CID are those of `ipfs pin ls`:
// the kind of pin, and maybe its name.
func isPinListing(item, rest string) bool {
	words := strings.Fields(rest)
	return len(words) > 0 && (words[0] == "recursive" || words[0] == "direct" || words[0] == "indirect") && spelling.NamespaceOf(item) != ""
}
