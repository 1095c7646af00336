package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/web"
)

// These answers of a gateway, like a miss, say nothing about its capacity.
var (
	// ErrNotHeld says that a gateway would have to search for a block.
	ErrNotHeld = errors.New("not held")
	// ErrGaveUp says that a gateway searched for a block and ran out of time.
	ErrGaveUp = errors.New("gave up searching")
	// ErrUnsupported says that a gateway does not take a request of this form.
	ErrUnsupported = errors.New("unsupported request")
)

// ErrForbidden is the miss of an upstream that will not give a block by its own
// CID. It may still give it by a path from a root.
var ErrForbidden error = statusMiss{block.ErrNotFound, http.StatusForbidden}

// errBadRequest is the ErrUnsupported that may be about one CID, and not about
// the form of the request.
var errBadRequest error = statusMiss{ErrUnsupported, http.StatusBadRequest}

// These are what a login answers with.
var (
	errPage         = errors.New("a web page")
	errRedirectLoop = errors.New("redirected too often")
)

// refusesForm reports whether err turns down a form of request for every CID.
func refusesForm(err error) bool {
	return errors.Is(err, ErrUnsupported) && !errors.Is(err, errBadRequest) && !errors.Is(err, errPage)
}

// The stores of files have these in common with gateways.
type (
	statusError      = web.StatusError
	certificateError = web.CertificateError
)

var statusLine, retryAfter, withoutAddresses = web.StatusLine, web.RetryAfter, web.WithoutAddresses

// A statusMiss is an HTTP status that stands for a miss of some kind.
type statusMiss struct {
	means  error
	status int
}

func (e statusMiss) Error() string { return fmt.Sprintf("%v (%s)", e.means, statusLine(e.status)) }
func (e statusMiss) Unwrap() error { return e.means }

// statusOf returns the HTTP status that an error stands for, or 0.
func statusOf(err error) int {
	if miss, ok := errors.AsType[statusMiss](err); ok {
		return miss.status
	}
	status, _ := errors.AsType[statusError](err)
	return int(status)
}

// toEverything returns the error for an answer that the control got too. It is
// no miss, and says what the operator should look at.
func toEverything(err error) error {
	status, advice := statusOf(err), "its URL"
	switch {
	case errors.Is(err, errPage):
		return errors.New("it answers everything with a web page, such as a login: check its URL and credentials")
	case errors.Is(err, errRedirectLoop):
		return errors.New("it redirects everything without end, as a login may: check its URL and credentials")
	case !isMiss(err) && err.Error() != statusError(status).Error():
		return err // a certificate's fault, or a store's own advice
	case status == http.StatusPaymentRequired:
		advice = "its account"
	case status == http.StatusProxyAuthRequired, status == http.StatusNetworkAuthenticationRequired:
		advice = "the login of the proxy or network on the way"
	case kindOf(err) == rejected:
		advice = "its credentials"
	}
	return fmt.Errorf("it answers %s to everything: check %s", statusLine(status), advice)
}

// classify turns an answer other than 200, with the start of its body, into an error.
func classify(res *http.Response, body []byte, call call) error {
	var miss error
	switch res.StatusCode {
	case http.StatusNotFound, http.StatusForbidden, http.StatusGone, http.StatusUnavailableForLegalReasons:
		miss = block.ErrNotFound
	case http.StatusPreconditionFailed:
		miss = ErrNotHeld
	case http.StatusGatewayTimeout:
		miss = ErrGaveUp
		if call.heldOnly { // how an ordinary HTTP cache answers only-if-cached
			miss = ErrNotHeld
		}
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusUnsupportedMediaType, http.StatusNotImplemented:
		miss = ErrUnsupported
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return &block.BusyError{
			Reason:     statusLine(res.StatusCode),
			RetryAfter: retryAfter(res.Header.Get("Retry-After"), time.Now()),
		}
	default:
		if call.accept == recordType && bytes.Contains(body, []byte("routing: not found")) {
			return block.ErrNotFound // Kubo's 500 for an unknown key
		}
		return statusError(res.StatusCode)
	}
	return statusMiss{miss, res.StatusCode}
}
