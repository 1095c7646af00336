// Package web says what an HTTP server's failure means, in words that clients
// may read: with no address, no credential and none of the server's own.
package web

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const maxErrorBody = 16 << 10

// A StatusError is an HTTP status that stands for a failure.
type StatusError int

func (e StatusError) Error() string { return "answered " + StatusLine(int(e)) }

// A CertificateError leaves out the host names that the original gives.
type CertificateError struct{ error }

func (e CertificateError) Unwrap() error { return e.error }

func (e CertificateError) Error() string {
	fault := "is not valid"
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](e.error); ok && invalid.Reason == x509.Expired {
		fault = "has expired, or this machine's clock is wrong"
	} else if _, ok := errors.AsType[x509.HostnameError](e.error); ok {
		fault = "is for another name"
	} else if _, ok := errors.AsType[x509.UnknownAuthorityError](e.error); ok {
		fault = "is from an unknown authority"
	}
	return "its TLS certificate " + fault
}

// StatusLine leaves out the other side's own wording, which may be anything.
func StatusLine(code int) string {
	return strings.TrimSpace(strconv.Itoa(code) + " " + http.StatusText(code))
}

// RetryAfter reads seconds or a date. Anything else is no pause at all.
func RetryAfter(value string, now time.Time) time.Duration {
	seconds, err := strconv.ParseUint(strings.TrimSpace(value), 10, 31)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(date.Sub(now), 0)
	}
	return 0
}

// WithoutAddresses strips a network error of the addresses that it names,
// since clients get to read it.
func WithoutAddresses(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return CertificateError{err}
	}
	if err != nil && err.Error() == http.StatusText(http.StatusProxyAuthRequired) {
		return StatusError(http.StatusProxyAuthRequired) // all that net/http keeps of a refused CONNECT
	}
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

// Discard reads a short body to its end, so that its connection is kept, and
// returns it. It does not wait long for one that does not come.
func Discard(res *http.Response) []byte {
	body := res.Body
	timer := time.AfterFunc(time.Second, func() { body.Close() })
	defer timer.Stop()
	said, _ := io.ReadAll(io.LimitReader(body, maxErrorBody))
	body.Close()
	return said
}
