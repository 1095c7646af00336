package upstream

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/block"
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

// errBadRequest is the ErrUnsupported that may be about one CID, and not about
// the form of the request.
var errBadRequest = fmt.Errorf("%w (%s)", ErrUnsupported, statusLine(http.StatusBadRequest))

// refusesForm reports whether err turns down a form of request for every CID.
func refusesForm(err error) bool {
	return errors.Is(err, ErrUnsupported) && !errors.Is(err, errBadRequest)
}

// A statusError is an HTTP status that stands for a failure.
type statusError int

func (e statusError) Error() string { return "answered " + statusLine(int(e)) }

func isStatus(err error) bool {
	_, ok := errors.AsType[statusError](err)
	return ok
}

// statusLine leaves out the other side's own wording, which may be anything.
func statusLine(code int) string {
	return strings.TrimSpace(strconv.Itoa(code) + " " + http.StatusText(code))
}

// classify turns the status of an answer other than 200 into an error.
func classify(res *http.Response, heldOnly bool) error {
	var kind error
	switch res.StatusCode {
	case http.StatusNotFound, http.StatusForbidden, http.StatusGone, http.StatusUnavailableForLegalReasons:
		kind = block.ErrNotFound
	case http.StatusPreconditionFailed:
		kind = ErrNotHeld
	case http.StatusGatewayTimeout:
		kind = ErrGaveUp
		if heldOnly { // how an ordinary HTTP cache answers only-if-cached
			kind = ErrNotHeld
		}
	case http.StatusBadRequest:
		return errBadRequest
	case http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusUnsupportedMediaType, http.StatusNotImplemented:
		kind = ErrUnsupported
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return &block.BusyError{
			Reason:     statusLine(res.StatusCode),
			RetryAfter: retryAfter(res.Header.Get("Retry-After"), time.Now()),
		}
	default:
		return statusError(res.StatusCode)
	}
	return fmt.Errorf("%w (%s)", kind, statusLine(res.StatusCode))
}

// retryAfter reads seconds or a date. Anything else is no pause at all.
func retryAfter(value string, now time.Time) time.Duration {
	seconds, err := strconv.ParseUint(strings.TrimSpace(value), 10, 31)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(date.Sub(now), 0)
	}
	return 0
}

// withoutAddresses strips a network error of the addresses that it names,
// since clients get to read it.
func withoutAddresses(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return errors.New("no such host")
	} else if ok {
		return errors.New("DNS look-up failed")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
