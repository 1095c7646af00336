package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/ipfs/go-cid"
)

// serveURI sends a browser on from what somebody has pasted. Only the content
// path is taken from it, so it never leads to another host.
func (x *exchange) serveURI(uri string) error {
	uri, fragment, _ := strings.Cut(unwrap(uri), "#")
	uri, query, _ := strings.Cut(uri, "?")
	a, err := parseAddress(unescape(contentPath(uri)))
	if err != nil {
		return err
	}
	values, _ := url.ParseQuery(query) // as text, it could hold anything
	location := url.URL{Path: a.rootPath() + a.rest(), RawQuery: values.Encode(), Fragment: unescape(fragment), RawFragment: fragment}
	return x.redirect(http.StatusMovedPermanently, location.String())
}

// unwrap takes off what comes along when an address is copied out of a text.
func unwrap(uri string) string {
	uri = strings.Trim(uri, " \t\r\n\u00a0\u200b\ufeff")
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"<", ">"}, {"“", "”"}} {
		if rest, ok := strings.CutPrefix(uri, pair[0]); ok {
			return strings.TrimSuffix(rest, pair[1])
		}
	}
	return uri
}

var (
	// ipfs://CID, ipfs://ipfs/CID, /ipfs/CID, dweb:/ipfs/CID
	nativeURI = regexp.MustCompile(`(?is)^(?:dweb:|web\+|ip[fn]s:)?/*(ip[fn]s)[:/]/*(.*)`)
	// https://CID.ipfs.example.com
	subdomainURL = regexp.MustCompile(`(?is)^(?:https?://)?([^/]+?)\.(ip[fn]s)\.[^/]+(.*)`)
	// https://example.com/ipfs/CID
	pathURL = regexp.MustCompile(`(?is)^(?:https?://[^/]+|[^/]+[.:][^/]+|localhost)(?:/[^/]*)*?/(ip[fn]s)/(.*)`)
)

// contentPath returns the /ipfs or /ipns path that a URI means, or else the URI.
func contentPath(uri string) string {
	if m := nativeURI.FindStringSubmatch(uri); m != nil {
		return "/" + strings.ToLower(m[1]) + "/" + m[2]
	}
	if m := subdomainURL.FindStringSubmatch(uri); m != nil {
		namespace := strings.ToLower(m[2])
		if root := "/" + namespace + "/" + rootOfLabel(namespace, strings.ToLower(m[1])); isAddress(root) { // unlike gateway.ipfs.io
			return root + m[3]
		}
	}
	if m := pathURL.FindStringSubmatch(uri); m != nil {
		return "/" + m[1] + "/" + m[2]
	}
	root, _, _ := strings.Cut(uri, "/")
	if root == "" || strings.HasSuffix(root, ":") {
		return uri
	}
	if c, err := cid.Decode(root); isAddress("/ipns/"+root) && (err != nil || c.Type() == cid.Libp2pKey) {
		return "/ipns/" + uri
	}
	return "/ipfs/" + uri
}

func isAddress(path string) bool {
	_, err := parseAddress(path)
	return err == nil
}
