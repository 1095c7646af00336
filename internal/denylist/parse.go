package denylist

import (
	"errors"
	"io"
	"net/url"
	"strings"

	"github.com/ipfs/go-cid"
)

// parseDenylist reads the compact denylist format. Its first bad line is an error.
func parseDenylist(file io.Reader) (*table, error) {
	r := newListReader(file)
	headerLines, err := skipHeader(r)
	if err != nil {
		return nil, err
	}
	t := newTable()
	return t, eachLine(r, headerLines, t.addRule)
}

func (t *table) addRule(number int, item, hints string) error {
	item, negated := strings.CutPrefix(item, "!")
	v := uint32(number) << 1
	if !negated {
		v |= 1
	}
	var err error
	switch {
	case strings.HasPrefix(item, "//"):
		err = t.addDoubleHash(item[2:], v)
	case strings.HasPrefix(item, "/"):
		err = t.addPath(item, v)
	default:
		err = errors.New("a rule starts with /ipfs/, /ipns/ or //, and a header ends with ---")
	}
	if err != nil {
		return err
	}
	return checkHints(hints)
}

func (t *table) addPath(item string, v uint32) error {
	item, isPrefix := strings.CutSuffix(item, "*")
	at, escaped, err := splitPath(item)
	if err != nil {
		return err
	}
	path, err := url.PathUnescape(escaped)
	if err != nil {
		return errors.New("a path is percent-encoded: write % as %25")
	}
	path = strings.Join(strings.FieldsFunc(path, func(r rune) bool { return r == '/' }), "/")
	if isPrefix {
		t.entries[at.fingerprint(prefix, path)] = v
		t.addPrefixLength(len(path))
	} else {
		t.entries[at.fingerprint(exact, path)] = v
	}
	if at.space == ipfsRoot && (isPrefix || path != "") {
		t.paths = true
	}
	if at.space == ipfsRoot && path != "" && !verdict(v).denies() {
		t.entries[at.fingerprint(exception, "")] = v
	}
	return nil
}

// checkHints refuses words that are not hints. No hint has a meaning here, but
// such a word is the rest of a path or a second rule, which must not be lost.
func checkHints(hints string) error {
	for word := range strings.FieldsSeq(hints) {
		if word[0] == '#' {
			break
		}
		if strings.IndexAny(word, ":=") < 1 || word[0] == '/' || word[0] == '!' {
			return errors.New("only hints such as key:value may follow a rule: write a space in a path as %20")
		}
	}
	return nil
}

// parseAllowlist reads one root a line: CID, /ipfs/CID or /ipns/NAME.
func parseAllowlist(file io.Reader) (*table, error) {
	t := newTable()
	return t, eachLine(newListReader(file), 0, t.addRoot)
}

func (t *table) addRoot(_ int, item, rest string) error {
	if rest != "" && rest[0] != '#' {
		return errors.New("only a comment may follow a root")
	}
	if item[0] != '/' {
		item = namespaceOf(item) + item
	}
	at, path, err := splitPath(item)
	if err != nil {
		return err
	}
	if strings.Trim(path, "/") != "" {
		return errors.New("an allowlist holds whole roots, not paths")
	}
	t.entries[at.fingerprint(exact, "")] = 0
	return nil
}

// namespaceOf says what a bare CID stands for: content, unless it is a key.
func namespaceOf(text string) string {
	if len(text) <= maxRootLength {
		if c, err := cid.Decode(text); err == nil && c.Type() == cid.Libp2pKey {
			return "/ipns/"
		}
	}
	return "/ipfs/"
}
