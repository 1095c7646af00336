package proxy

import (
	"net/http"
	"strings"

	"github.com/sluice-gateway/sluice/internal/spelling"
)

// redirectToMeant sends a client on from a path that is not an address but can
// mean only one, such as /ipfs/ipfs/CID. For any other it returns fault.
func (x *exchange) redirectToMeant(fault error) error {
	if len(x.r.URL.Path) > maxPathLength {
		return fault
	}
	path, _ := spelling.ContentPath(escapePath(strings.TrimSpace(x.r.URL.Path)))
	a, err := parseAddress(unescape(path))
	if err != nil {
		return fault
	}
	return x.redirect(http.StatusMovedPermanently, x.withQuery(a.urlPath(a.rest())))
}
