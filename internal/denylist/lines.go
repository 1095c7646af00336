package denylist

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The specification sets both limits.
const (
	maxHeader = 1 << 20
	maxLine   = 2 << 20
)

// newListReader returns r as UTF-8, also if a Windows shell wrote it as UTF-16.
func newListReader(r io.Reader) *bufio.Reader {
	raw := bufio.NewReaderSize(r, maxHeader)
	// An error here comes again with the next read.
	if mark, _ := raw.Peek(2); string(mark) != "\xff\xfe" && string(mark) != "\xfe\xff" {
		return raw
	}
	return bufio.NewReaderSize(transform.NewReader(raw, textunicode.BOMOverride(transform.Nop)), maxHeader)
}

// A header is what matters of a denylist's YAML header.
type header struct {
	lines int
	legal bool // its hints ask for the status 451
}

// readHeader checks and consumes the header, if there is one.
func readHeader(r *bufio.Reader) (h header, err error) {
	start, err := r.Peek(maxHeader)
	if err != nil && !errors.Is(err, io.EOF) {
		return h, err
	}
	for offset := 0; offset < len(start); {
		advance, line, _ := splitLines(start[offset:], true)
		h.lines++
		if trim(string(line)) == "---" {
			if h.legal, err = parseHeader(start[:offset]); err != nil {
				return h, fmt.Errorf("line %d: the header that ends here: %w", h.lines, err)
			}
			_, err = r.Discard(offset + advance)
			return h, err
		}
		offset += advance
	}
	return header{}, nil
}

func parseHeader(text []byte) (legal bool, err error) {
	var fields struct {
		Version string    `yaml:"version"`
		Hints   yaml.Node `yaml:"hints"`
	}
	text = bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" ")) // as copied from a web page
	if err := yaml.Unmarshal(text, &fields); err != nil {
		return false, fmt.Errorf("not a YAML map: %.200q", err.Error())
	}
	if fields.Version != "" && fields.Version != "1" {
		return false, fmt.Errorf("version %.20q is not supported, only 1 is", fields.Version)
	}
	var hints map[string]yaml.Node
	_ = fields.Hints.Decode(&hints) // hints of another shape are for somebody else
	return hints[statusHint].Value == legalStatus, nil
}

// eachLine calls add for every line that is not empty or a comment, with its
// first word and the rest. Lines are numbered from after+1.
func eachLine(r io.Reader, after int, add func(number int, item, rest string) error) error {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(make([]byte, 64<<10), maxLine)
	scanner.Split(splitLines)
	number := after + 1
	for ; scanner.Scan(); number++ {
		line := trim(scanner.Text())
		if line == "" || line[0] == '#' {
			continue
		}
		item, rest := line, ""
		if i := strings.IndexFunc(line, unicode.IsSpace); i >= 0 {
			item, rest = line[:i], trim(line[i:])
		}
		if !utf8.ValidString(item) || strings.ContainsFunc(item, unicode.IsControl) {
			return fmt.Errorf("line %d: %.100q: not UTF-8 text", number, line)
		}
		if err := add(number, item, rest); err != nil {
			return fmt.Errorf("line %d: %.100q: %w", number, line, err)
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: longer than 2 MiB", number)
	}
	return scanner.Err()
}

// splitLines ends a line at LF, CRLF or CR. Were a lone CR not an end, one
// comment would silently swallow the rest of such a file.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, data[end] == '\r' && end+1 == len(data) && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

// trim removes spaces, and the unseen marks that pasting and joining files leave.
func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
}
