package proxy

import (
	"net/url"
	"strings"
	"unicode/utf8"
)

// The conformance suite wants a listing's links to escape a name beyond ASCII
// twice. So that such a file is still saved under its name, ?filename undoes
// exactly that, and no other escaping.

// filenameValue returns the value of ?filename that stands for a name.
func filenameValue(name string) string {
	if escapedTwice(name) {
		return url.PathEscape(name)
	}
	return name
}

// filenameOf is the inverse of filenameValue.
func filenameOf(value string) string {
	if name := unescape(value); name != value && url.PathEscape(name) == value && escapedTwice(name) {
		return name
	}
	return value
}

// escapedTwice holds for a name beyond ASCII, and for one that looks like the
// escaped form of such a name.
func escapedTwice(name string) bool {
	beyondASCII := strings.ContainsFunc(name, func(c rune) bool { return c >= utf8.RuneSelf })
	return len(name) <= maxFilename && (beyondASCII || filenameOf(name) != name)
}
