package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/internal/web"
)

// maxPage bounds an answer that is part of a listing.
const maxPage = 4 << 20

// ReadURL is Place.Read for a file that has a URL. send makes the request, and
// returns the answer if it is a success, and else an error for its status.
func ReadURL(ctx context.Context, url string, offset, length int64, send func(*http.Request) (*http.Response, error)) (Body, error) {
	method := http.MethodGet
	if length == 0 {
		method = http.MethodHead
	} else if length > 0 {
		ctx = conns.Expect(ctx, length)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return Body{}, errors.New("a file's name makes no URL")
	}
	if length > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	}
	res, err := send(req)
	switch {
	case errors.Is(err, web.StatusError(http.StatusRequestedRangeNotSatisfiable)):
		return Body{ReadCloser: http.NoBody}, nil
	case err != nil:
		return Body{}, err
	case offset > 0 && !strings.HasPrefix(res.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)):
		res.Body.Close()
		return Body{}, errors.New("the server does not honour requests for ranges")
	}
	return Body{res.Body, res.ContentLength}, nil
}

// Failure returns a Place's error for the status of an answer that is no success.
func Failure(res *http.Response) error {
	switch status := res.StatusCode; status {
	case http.StatusNotFound:
		return fs.ErrNotExist
	case http.StatusForbidden:
		return fmt.Errorf("%w (%w)", web.StatusError(status), ErrDenied)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return &block.BusyError{Reason: web.StatusLine(status), RetryAfter: web.RetryAfter(res.Header.Get("Retry-After"), time.Now())}
	default:
		return web.StatusError(status)
	}
}

// ReadPage reads and closes an answer that is part of a listing.
func ReadPage(res *http.Response) ([]byte, error) {
	defer res.Body.Close()
	page, err := io.ReadAll(io.LimitReader(res.Body, maxPage+1))
	if len(page) > maxPage {
		return nil, fmt.Errorf("an answer has more than %d bytes", maxPage)
	}
	return page, err
}
