package denylist

import (
	"errors"
	"io"
	"net/url"
	"strings"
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
	v := uint32(number)<<1 | 1
	// The specification has only "!". Kubo and Rainbow read the other two alike.
	if strings.IndexByte("!+-", item[0]) >= 0 {
		item, v = item[1:], v&^1
	}
	if isPinListing(item, hints) {
		hints = ""
	}
	var err error
	switch item = contentPath(item); {
	case strings.HasPrefix(item, "//"):
		err = t.addDoubleHash(item[2:], v)
	case strings.HasPrefix(item, "/"):
		err = t.addPath(item, v)
	default:
		err = errors.New("a rule starts with /ipfs/, /ipns/ or //, or is a CID or a URL with one; a header ends with ---")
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
		if strings.IndexAny(word, ":=") < 1 || strings.IndexByte("/!+-", word[0]) >= 0 || contentPath(word) != word {
			return errors.New("only hints such as key:value may follow a rule: write a space in a path as %20")
		}
	}
	return nil
}

// parseAllowlist reads one root a line, in any spelling that contentPath knows.
func parseAllowlist(file io.Reader) (*table, error) {
	t := newTable()
	return t, eachLine(newListReader(file), 0, t.addRoot)
}

func (t *table) addRoot(_ int, item, rest string) error {
	if rest != "" && rest[0] != '#' && !isPinListing(item, rest) {
		return errors.New("only a comment may follow a root")
	}
	at, path, err := splitPath(contentPath(item))
	if err != nil {
		return err
	}
	if strings.Trim(path, "/") != "" {
		return errors.New("an allowlist holds whole roots, not paths")
	}
	t.entries[at.fingerprint(exact, "")] = 0
	return nil
}
