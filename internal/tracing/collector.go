package tracing

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

const (
	firstPause = 500 * time.Millisecond
	maxTries   = 5
	maxAnswer  = 64 << 10 // read and dropped, to keep the connection
)

// A collector is an otlptrace.Client that speaks OTLP over HTTP. OpenTelemetry's
// own, otlptracehttp, links all of gRPC for the sake of one message type.
type collector struct {
	*settings
	client *http.Client
	// hurried ends when the gateway stops, which waits for no second try, and
	// open when it waits no longer at all.
	hurried, open context.Context
	hurry, close  context.CancelFunc
}

func newCollector(s *settings) *collector {
	c := &collector{settings: s, client: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &s.tls, ForceAttemptHTTP2: true},
		// A redirect would take the headers, which are credentials, elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.open, c.close = context.WithCancel(context.Background())
	c.hurried, c.hurry = context.WithCancel(c.open)
	return c
}

func (*collector) Start(context.Context) error { return nil }
func (*collector) Stop(context.Context) error  { return nil }

// UploadTraces sends one batch, and tries again for as long as the timeout allows.
func (c *collector) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	body, err := c.encode(spans)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	if c.timeout > 0 {
		defer time.AfterFunc(c.timeout, cancel).Stop()
	}
	for try, pause := 1, firstPause; ; try, pause = try+1, 2*pause {
		err := c.post(ctx, body)
		again, ok := errors.AsType[passingError](err)
		if !ok || try == maxTries {
			return err
		}
		select {
		case <-time.After(max(again.after, pause/2+rand.N(pause))):
		case <-ctx.Done():
			return err
		case <-c.hurried.Done():
			return err
		}
	}
}

func (c *collector) encode(spans []*tracepb.ResourceSpans) ([]byte, error) {
	// On the wire this is an ExportTraceServiceRequest, whose one field it shares.
	plain, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: spans})
	if err != nil || !c.gzip {
		return plain, err
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(plain)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}

// A passingError is one that OTLP allows another try after.
type passingError struct {
	error
	after time.Duration
}

func (c *collector) post(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = c.header.Clone()
	req.Header.Set("Content-Type", "application/x-protobuf")
	req.Header.Set("User-Agent", "sluice")
	if c.gzip {
		req.Header.Set("Content-Encoding", "gzip")
	}
	res, err := c.client.Do(req)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%s did not answer in time", c.endpoint.Host)
	} else if err != nil { // whose outer part repeats the URL, which may hold a key
		return passingError{error: fmt.Errorf("%s: %w", c.endpoint.Host, errors.Unwrap(err))}
	}
	defer res.Body.Close()
	_, _ = io.CopyN(io.Discard, res.Body, maxAnswer)
	if res.StatusCode/100 == 2 {
		return nil
	}
	err = fmt.Errorf("%s answered %d", c.endpoint.Host, res.StatusCode)
	switch res.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		seconds, _ := strconv.ParseUint(res.Header.Get("Retry-After"), 10, 16)
		return passingError{err, time.Duration(seconds) * time.Second}
	}
	return err
}
