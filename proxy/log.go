package proxy

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const maxRequestID = 64

// appendRequestID appends the id that a request came with, if that is fit for
// headers and logs, and otherwise a new one.
func appendRequestID(dst, given []byte) []byte {
	unfit := func(c byte) bool { return !unreserved(c) }
	if len(given) > 0 && len(given) <= maxRequestID && !slices.ContainsFunc(given, unfit) {
		return append(dst, given...)
	}
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	return hex.AppendEncode(dst, id[:])
}

// An access is one line of the access log.
type access struct {
	id, method, host, target string
	peer                     netip.Addr
	forwardedFor             string
	status                   int
	bytes                    int64
	took                     time.Duration
	err                      error
}

func (x *exchange) logAccess(err error) {
	if x.opts.AccessLog {
		x.log(access{
			id: x.id, method: x.r.Method, host: x.r.Host, target: x.r.RequestURI,
			peer: peerOf(x.r), forwardedFor: strings.Join(x.r.Header.Values("X-Forwarded-For"), ","),
			status: x.status, bytes: x.sent, took: time.Since(x.start), err: err,
		})
	}
}

func (h *Handler) log(a access) {
	attrs := []slog.Attr{
		slog.String("id", a.id), slog.String("client", h.addressOf(a.peer, a.forwardedFor).String()),
		slog.String("method", a.method), slog.String("host", a.host), slog.String("target", a.target),
		slog.Int("status", a.status), slog.Int64("bytes", a.bytes), slog.Duration("took", a.took),
	}
	if a.err != nil {
		attrs = append(attrs, slog.String("error", a.err.Error()))
	}
	// The access log was asked for by name, so the log level does not apply.
	record := slog.NewRecord(time.Now(), slog.LevelInfo, "request", 0)
	record.AddAttrs(attrs...)
	_ = h.opts.Log.Handler().Handle(context.Background(), record)
}
