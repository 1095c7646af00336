package server

import (
	"bytes"
	"net/netip"
	"time"
)

// A Head is a plain GET request in the express lane. Its slices are valid only
// until it has been answered.
type Head struct {
	Target, Host, Accept                        []byte
	ForwardedHost, ForwardedProto, ForwardedFor []byte
	RequestID, TraceParent, TraceState          []byte
	Peer                                        netip.Addr
	Time                                        time.Time
}

var crlf = []byte("\r\n")

// parse reads one request from the start of data, and returns its length. It
// returns 0 unless that is a whole, strictly well-formed HTTP/1.1 GET with no
// body and no header that could change the answer in a way that Head omits.
func (h *Head) parse(data []byte) int {
	*h = Head{Peer: h.Peer}
	line, rest, _ := bytes.Cut(data, crlf)
	line, get := bytes.CutPrefix(line, []byte("GET "))
	target, version := bytes.CutSuffix(line, []byte(" HTTP/1.1"))
	if !get || !version || len(target) == 0 || target[0] != '/' || !printable(target) || bytes.IndexByte(target, ' ') >= 0 {
		return 0
	}
	h.Target = target
	for {
		var whole bool
		if line, rest, whole = bytes.Cut(rest, crlf); !whole {
			return 0
		}
		if len(line) == 0 {
			break
		}
		if !h.parseField(line) {
			return 0
		}
	}
	if h.Host == nil {
		return 0
	}
	return len(data) - len(rest)
}

func (h *Head) parseField(line []byte) bool {
	var lower [40]byte
	colon := bytes.IndexByte(line, ':')
	if colon <= 0 || colon > len(lower) || !printable(line) {
		return false
	}
	for i, c := range line[:colon] {
		switch {
		case 'A' <= c && c <= 'Z':
			lower[i] = c + 'a' - 'A'
		case 'a' <= c && c <= 'z', '0' <= c && c <= '9', c == '-':
			lower[i] = c
		default:
			return false
		}
	}

	value := bytes.TrimSpace(line[colon+1:])
	var field *[]byte
	switch name := lower[:colon]; string(name) {
	case "host":
		field = &h.Host
	case "accept":
		field = &h.Accept
	case "x-forwarded-host":
		field = &h.ForwardedHost
	case "x-forwarded-proto":
		field = &h.ForwardedProto
	case "x-forwarded-for":
		field = &h.ForwardedFor
	case "x-request-id":
		field = &h.RequestID
	case "traceparent":
		field = &h.TraceParent
	case "tracestate":
		field = &h.TraceState
	case "connection":
		return bytes.EqualFold(value, []byte("keep-alive"))
	case "content-length", "transfer-encoding", "expect", "upgrade", "range", "service-worker":
		return false
	default:
		return !bytes.HasPrefix(name, []byte("if-"))
	}
	if *field != nil || len(value) == 0 {
		return false
	}
	*field = value
	return true
}

func printable(text []byte) bool {
	for _, c := range text {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return true
}
