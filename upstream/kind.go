package upstream

import (
	"context"
	"errors"
	"net/http"

	"github.com/sluice-gateway/sluice/block"
)

// A kind is what an answer says, from any sort of store, taken by itself.
type kind int

const (
	good     kind = iota
	lacking       // a miss that only a working store gives
	denied        // a miss that any web server gives
	unfit         // a refusal of the request's form, which any may give too
	rejected      // no entry: for this CID, or with these credentials
	foreign       // a web page, endless redirects or a bad certificate
	busy
	wrong  // bytes that fail their hash
	faulty // an error status
	silent // nothing in time
	gone   // no connection, a broken one, or a proxy that says as much
)

// kindOf classifies the error of a request.
func kindOf(err error) kind {
	switch statusOf(err) {
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden,
		http.StatusProxyAuthRequired, http.StatusNetworkAuthenticationRequired:
		return rejected
	case http.StatusBadGateway, 521, 522, 523: // Cloudflare's for the same
		return gone
	}
	switch {
	case err == nil:
		return good
	case isStatus(err):
		return faulty
	case errors.Is(err, errPage), errors.Is(err, errRedirectLoop), is[certificateError](err):
		return foreign
	case is[statusMiss](err) && errors.Is(err, block.ErrNotFound):
		return denied
	case is[statusMiss](err) && errors.Is(err, ErrUnsupported):
		return unfit
	case isMiss(err):
		return lacking
	case is[*block.BusyError](err), errors.Is(err, ErrSpent):
		return busy
	case errors.Is(err, block.ErrMismatch):
		return wrong
	case errors.Is(err, ErrStalled), errors.Is(err, context.DeadlineExceeded):
		return silent
	}
	return gone
}

// ofEverything returns the health of an upstream that gives this kind of answer
// whatever it is asked, or "" if the control cannot settle that.
func (k kind) ofEverything() Health {
	switch k {
	case rejected:
		return Rejecting
	case denied, unfit, foreign:
		return Misdirected
	case gone:
		return Down
	default:
		return ""
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isStatus(err error) bool { return is[statusError](err) }

func isMiss(err error) bool {
	return errors.Is(err, block.ErrNotFound) || errors.Is(err, ErrNotHeld) ||
		errors.Is(err, ErrGaveUp) || errors.Is(err, ErrUnsupported)
}
