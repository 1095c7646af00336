package proxy

import (
	"bytes"
	"cmp"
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
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/internal/store"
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

// errInvalidPath marks an address that cannot be read.
var errInvalidPath = errors.New("invalid path")

// A diagnosis is what an error means to a client.
type diagnosis struct {
	Status        int
	Title, Advice string
	wait          time.Duration // before another try, if one is worth it
}

// A problem is an error as a client is told of it.
type problem struct {
	diagnosis
	Detail     string
	RetryAfter int // seconds, or 0
	RequestID  string
	Ways       []way
	Mistyped   string // an address to offer for correction
}

// diagnose is the one place where errors become statuses.
func (x *exchange) diagnose(err error) diagnosis {
	if own, ok := errors.AsType[*statusError](err); ok {
		return diagnosis{Status: own.status, Title: http.StatusText(own.status)}
	}
	if busy, ok := errors.AsType[*block.BusyError](err); ok && busy.Reason == store.Indexing {
		return diagnosis{http.StatusServiceUnavailable, "This content has not been found yet",
			"The gateway is still reading files that may hold it.", busy.RetryAfter}
	} else if ok && busy.Reason == plan.Spent {
		return diagnosis{http.StatusServiceUnavailable, "The gateway has used up its allowance",
			"Its operator has capped what it may fetch from an upstream that could have this.", max(busy.RetryAfter, 1)}
	} else if ok {
		return diagnosis{http.StatusServiceUnavailable, "The gateway is busy",
			"The gateway has more to do than it or its upstreams can take.", max(busy.RetryAfter, 1)}
	}
	switch {
	case errors.Is(err, context.Canceled):
		return diagnosis{Status: statusClientLeft}
	case errors.Is(err, block.ErrUnsafe):
		return diagnosis{http.StatusBadRequest, "This content cannot be verified", "Content that cannot be verified is not served.", 0}
	case errors.Is(err, errInvalidPath):
		return diagnosis{http.StatusBadRequest, "This is not a valid address",
			"It needs a CID or an IPNS name. One character that is lost, added or changed spoils a CID, so copy it again, whole.", 0}
	case errors.Is(err, dag.ErrDenied):
		return diagnosis{http.StatusGone, "This content is not served here", "The operator of this gateway has chosen not to serve this.", 0}
	case errors.Is(err, dag.ErrNotCached), errors.Is(err, names.ErrNotCached):
		return diagnosis{http.StatusPreconditionFailed, "This content is not cached",
			"Ask again without Cache-Control: only-if-cached to have it fetched.", 0}
	case errors.Is(err, dag.ErrNoLink):
		return diagnosis{http.StatusNotFound, "There is no such name here",
			"The content was found, but a name in the path was not. Check the path: names are case-sensitive.", 0}
	case errors.Is(err, block.ErrNotFound) && x.session == nil: // nothing was asked for but the name
		return diagnosis{http.StatusNotFound, "This name leads nowhere",
			"No IPNS record or DNSLink was found for it. Check its spelling, or ask its owner to publish it again.", 0}
	case errors.Is(err, block.ErrNotFound):
		return diagnosis{http.StatusNotFound, "This content was not found",
			"The address is well formed, but no node behind this gateway has the content. Compare the CID with its source, " +
				"or ask its publisher whether it is still pinned.", 0}
	case errors.Is(err, dag.ErrUnsupported):
		return diagnosis{Status: http.StatusNotImplemented, Title: "This content cannot be shown"}
	case errors.Is(err, dag.ErrMalformed):
		return diagnosis{http.StatusInternalServerError, "This content is malformed",
			"The fault is in the content, so asking again will not help. Its blocks can be had with ?format=raw.", 0}
	case errors.Is(err, names.ErrLoop):
		return diagnosis{http.StatusInternalServerError, "This name leads in a circle",
			"The fault is in the name's records, which only its owner can change.", 0}
	case errors.Is(err, context.DeadlineExceeded):
		return diagnosis{http.StatusGatewayTimeout, "The content did not arrive in time",
			"The content may be hard to find, or an upstream may be slow.", retryAfterFault}
	}
	return diagnosis{http.StatusBadGateway, "The content could not be fetched",
		"The fault is with an upstream, not with the request.", retryAfterFault}
}

// spread returns whole seconds, a little more at random, so that the clients
// that were turned away together do not return together.
func spread(wait time.Duration) int {
	seconds := wait.Seconds()
	return max(int(math.Ceil(seconds+rand.Float64()*min(1+seconds/4, 3)-0.01)), int(math.Ceil(seconds)), 1)
}

// fail answers with an error: as text, or as a page for a browser.
func (x *exchange) fail(err error) {
	p := problem{diagnosis: x.diagnose(err), Detail: err.Error(), RequestID: x.id}
	header := x.w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	if p.wait > 0 {
		p.RetryAfter = spread(p.wait)
		header.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if busy, ok := errors.AsType[*block.BusyError](err); ok {
		x.opts.Metrics.Refused(busy.Reason)
	}

	var body bytes.Buffer
	if x.acceptsHTML() && pages.ExecuteTemplate(&body, "problem", x.withWaysOn(p, err)) == nil {
		header.Set("Content-Type", htmlType)
	} else {
		header.Set("Content-Type", "text/plain; charset=utf-8")
		body.Reset()
		body.WriteString(p.text())
	}
	_ = x.send(p.Status, body.Bytes())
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

// A way is a link that leads on from an error's page.
type way struct{ Label, URL string }

// withWaysOn adds to a problem what a person with a browser can do next.
func (x *exchange) withWaysOn(p problem, err error) problem {
	a := x.address
	if missing, ok := errors.AsType[*dag.NoLinkError](err); ok && missing.Left <= len(a.segments) {
		found := len(a.segments) - missing.Left
		label := "Go to the top folder"
		if found > 0 {
			label = "Go to " + a.segments[found-1]
		}
		p.Ways = append(p.Ways, way{label, a.urlPath(a.below(found) + "/")})
	}
	if errors.Is(err, dag.ErrUnsupported) || errors.Is(err, dag.ErrMalformed) {
		p.Ways = append(p.Ways, way{"Download the block", "?format=raw"})
	}
	front := "/"
	switch _, _, gateway, onSubdomain := x.splitSubdomain(x.host(x.r)); {
	case onSubdomain:
		front = "//" + gateway + "/"
	case errors.Is(err, errInvalidPath):
		p.Mistyped = cmp.Or(x.query.Get("uri"), x.r.URL.EscapedPath())
	}
	p.Ways = append(p.Ways, way{"Front page", front})
	return p
}
