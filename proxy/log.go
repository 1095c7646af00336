package proxy

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/internal/access"
	"github.com/sluice-gateway/sluice/internal/names"
	"github.com/sluice-gateway/sluice/internal/retriever"
	"github.com/sluice-gateway/sluice/internal/server"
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

func (x *exchange) beginTrace() {
	if x.opts.Tracer != nil {
		// Several lines of either header are one list, which for traceparent is malformed.
		caller := access.Position{Parent: strings.Join(x.r.Header["Traceparent"], ","), State: strings.Join(x.r.Header["Tracestate"], ",")}
		x.trace = x.opts.Tracer(x.start, x.r.Method, caller)
	}
}

// beginLookUp returns the context in which to look up a name, and what to call then.
func (x *exchange) beginLookUp(name names.Name) (_ context.Context, done func(error)) {
	start, tag := time.Now(), access.NewTag(x.id, x.trace)
	return access.WithTag(x.r.Context(), &tag), func(err error) {
		end := time.Now()
		if x.resolving += end.Sub(start); x.trace != nil {
			x.trace.Add(access.Step{
				Action: access.Resolve, Name: string(name), Started: start, Ended: end, Outcome: retriever.OutcomeOf(err), Err: err, Tag: tag,
			})
		}
	}
}

// record tells the access log and the trace how the response ended.
func (x *exchange) record(err error) {
	if !x.opts.AccessLog && x.trace == nil {
		return
	}
	r := access.Record{
		ID: x.id, Method: x.r.Method, Scheme: x.scheme(), Host: x.r.Host, Target: x.r.RequestURI,
		Client: x.addressOf(peerOf(x.r), strings.Join(x.r.Header.Values("X-Forwarded-For"), ",")),
		Format: x.label, Status: x.status, Bytes: x.sent, Err: err, Abandoned: x.r.Context().Err() != nil,
		Resolving: x.resolving, FirstByte: x.firstByte, Took: time.Since(x.start),
	}
	if x.session != nil {
		r.Account = x.session.Account()
	}
	x.publish(r, x.trace)
}

// recordExpress does so for an answer in the express lane, which has no steps.
// It adds to r what the request says.
func (h *Handler) recordExpress(head *server.Head, r access.Record) {
	r.Method, r.Scheme, r.Host, r.Target = http.MethodGet, "http", string(head.Host), string(head.Target)
	r.Client, r.Account = h.addressOf(head.Peer, string(head.ForwardedFor)), access.Account{Cache: access.Memory}
	if h.trusts(head.Peer) && strings.EqualFold(string(head.ForwardedProto), "https") {
		r.Scheme = "https"
	}
	var trace access.Trace
	if h.opts.Tracer != nil {
		trace = h.opts.Tracer(head.Time, r.Method, access.Position{Parent: string(head.TraceParent), State: string(head.TraceState)})
	}
	h.publish(r, trace)
}

func (h *Handler) publish(r access.Record, trace access.Trace) {
	var traceID string
	if trace != nil {
		traceID = trace.ID()
		trace.End(r)
	}
	if h.opts.AccessLog {
		// The access log was asked for by name, so the log level does not apply.
		_ = h.opts.Log.Handler().Handle(context.Background(), r.Line(traceID))
	}
}
