package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/names"
)

const (
	statusClientLeft = 499 // as nginx logs it
	retryAfterFault  = 3 * time.Second
)

// A statusError is a fault of the request that this package finds itself.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string { return e.message }

func statusErrorf(status int, format string, args ...any) error {
	return &statusError{status, fmt.Sprintf(format, args...)}
}

// A problem is an error as a client is told of it.
type problem struct {
	Status     int
	Title      string
	Detail     string
	Advice     string
	RetryAfter int // seconds, or 0
	RequestID  string
}

// diagnose is the one place where errors become statuses.
func diagnose(err error) (status int, advice string, retryAfter time.Duration) {
	if own, ok := errors.AsType[*statusError](err); ok {
		return own.status, "", 0
	}
	if busy, ok := errors.AsType[*block.BusyError](err); ok {
		return http.StatusServiceUnavailable, "The gateway has more to do than it or its upstreams can take.", max(busy.RetryAfter, 1)
	}
	switch {
	case errors.Is(err, context.Canceled):
		return statusClientLeft, "", 0
	case errors.Is(err, dag.ErrDenied):
		return http.StatusGone, "The operator of this gateway has chosen not to serve this.", 0
	case errors.Is(err, dag.ErrNotCached), errors.Is(err, names.ErrNotCached):
		return http.StatusPreconditionFailed, "Ask again without Cache-Control: only-if-cached to have it fetched.", 0
	case errors.Is(err, dag.ErrNoLink):
		return http.StatusNotFound, "Check the path: names are case-sensitive.", 0
	case errors.Is(err, block.ErrNotFound):
		return http.StatusNotFound, "Check the address, and that a node behind this gateway holds the content.", 0
	case errors.Is(err, block.ErrUnsafe):
		return http.StatusBadRequest, "Content that cannot be verified is not served.", 0
	case errors.Is(err, dag.ErrUnsupported):
		return http.StatusNotImplemented, "", 0
	case errors.Is(err, dag.ErrMalformed):
		return http.StatusInternalServerError, "The fault is in the content, so asking again will not help. Its blocks can be had with ?format=raw.", 0
	case errors.Is(err, names.ErrLoop):
		return http.StatusInternalServerError, "The fault is in the name's records, which only its owner can change.", 0
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout, "The content may be hard to find, or an upstream may be slow.", retryAfterFault
	}
	return http.StatusBadGateway, "The fault is with an upstream, not with the request.", retryAfterFault
}

// spread returns whole seconds, a little more at random, so that the clients
// that were turned away together do not return together.
func spread(wait time.Duration) int {
	seconds := wait.Seconds()
	return max(int(math.Ceil(seconds+rand.Float64()*min(1+seconds/4, 3)-0.01)), int(math.Ceil(seconds)), 1)
}

// fail answers with an error: as text, or as a page for a browser.
func (x *exchange) fail(err error) {
	status, advice, wait := diagnose(err)
	p := problem{Status: status, Title: http.StatusText(status), Detail: err.Error(), Advice: advice, RequestID: x.id}
	header := x.w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	if wait > 0 {
		p.RetryAfter = spread(wait)
		header.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if busy, ok := errors.AsType[*block.BusyError](err); ok {
		x.opts.Metrics.Refused(busy.Reason)
	}

	var body bytes.Buffer
	if x.acceptsHTML() && pages.ExecuteTemplate(&body, "problem", p) == nil {
		header.Set("Content-Type", htmlType)
	} else {
		header.Set("Content-Type", "text/plain; charset=utf-8")
		body.Reset()
		body.WriteString(p.text())
	}
	_ = x.send(status, body.Bytes())
}

func (p problem) text() string {
	text := p.Detail + "\n"
	if p.Advice != "" {
		text += p.Advice + "\n"
	}
	if p.RetryAfter > 0 {
		text += "Try again in " + strconv.Itoa(p.RetryAfter) + " s.\n"
	}
	return text
}
