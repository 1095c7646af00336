package metrics

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	postTimeout = 10 * time.Second
	maxErrorLen = 512
	maxAnswer   = 64 << 10
)

// An Event is one step in the retrieval for a client's request.
type Event struct {
	// Time is that of the call of Record if it is zero.
	Time time.Time
	// Type is query, first_byte, success, failure or cancelled.
	Type                     string
	RequestID, CID, Upstream string
	Bytes                    int64
	Duration                 time.Duration
	// Error is cut to 512 bytes.
	Error string
}

// wireEvent is an Event in the schema of docs/metrics.md.
type wireEvent struct {
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	Type       string    `json:"type"`
	RequestID  string    `json:"request_id"`
	CID        string    `json:"cid"`
	Upstream   string    `json:"upstream,omitempty"`
	Bytes      int64     `json:"bytes"`
	DurationMS float64   `json:"duration_ms"`
	Error      string    `json:"error,omitempty"`
}

func (e Event) wire(id string) wireEvent {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if len(e.Error) > maxErrorLen {
		e.Error = strings.ToValidUTF8(strings.Clone(e.Error[:maxErrorLen]), "")
	}
	return wireEvent{
		ID: id, Time: e.Time.UTC(), Type: e.Type, RequestID: e.RequestID, CID: e.CID, Upstream: e.Upstream,
		Bytes: e.Bytes, DurationMS: float64(e.Duration.Microseconds()) / 1000, Error: e.Error,
	}
}

// A sink takes batches of events.
type sink interface {
	post(ctx context.Context, batch []wireEvent) error
	close()
}

// A webhook is a sink at a URL.
type webhook struct {
	url    string
	client *http.Client
}

func newWebhook(url string) webhook {
	return webhook{url: url, client: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute},
		Timeout:   postTimeout,
		// Most redirects turn a POST into a GET, whose 200 would pass for delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// post returns errors without the URL, which may hold a secret.
func (w webhook) post(ctx context.Context, batch []wireEvent) error {
	body, err := json.Marshal(map[string][]wireEvent{"events": batch})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := w.client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswer) // only to keep the connection
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %d", response.StatusCode)
	}
	return nil
}

func (w webhook) close() { w.client.CloseIdleConnections() }
