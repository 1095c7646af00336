package store

import (
	"context"
	"errors"
	"io"
	"time"
)

// stallTime is how long work in the background waits for a place to send more.
const stallTime = 30 * time.Second

var (
	errShorter = errors.New("the file has become shorter")
	errStalled = errors.New("nothing arrived for " + stallTime.String())
)

// A cursor reads a long range of a file. If the body breaks off after bringing
// something, it asks for the rest.
type cursor struct {
	ctx     context.Context
	place   Place
	name    string
	at, end int64
	// failure is the place's error. It tells an unreachable file from a bad one,
	// whatever a parser has made of it.
	failure error

	body     io.ReadCloser
	opened   int64 // where body began
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	cause    func() error
}

func (c *cursor) Read(p []byte) (int, error) {
	for c.failure == nil {
		if c.at >= c.end {
			return 0, io.EOF
		}
		if c.body == nil {
			c.failure = c.open()
			continue
		}
		c.watchdog.Reset(stallTime)
		n, err := c.body.Read(p[:min(int64(len(p)), c.end-c.at)])
		if c.at += int64(n); err != nil {
			if errors.Is(err, io.EOF) {
				err = errShorter
			}
			if c.at == c.opened {
				c.failure = c.explain(err)
			}
			c.Close()
		}
		if n > 0 {
			return n, nil
		}
	}
	return 0, c.failure
}

func (c *cursor) open() error {
	ctx, cancel := context.WithCancelCause(c.ctx)
	c.cancel, c.cause = cancel, func() error { return context.Cause(ctx) }
	c.watchdog = time.AfterFunc(stallTime, func() { cancel(errStalled) })
	body, err := c.place.Read(ctx, c.name, c.at, c.end-c.at)
	if err != nil {
		return c.explain(err)
	}
	c.body, c.opened = body.ReadCloser, c.at
	return nil
}

func (c *cursor) explain(err error) error {
	if cause := c.cause(); cause != nil {
		return cause
	}
	return err
}

// skip passes over n bytes.
func (c *cursor) skip(n int64) error {
	if err := c.ctx.Err(); err != nil {
		c.failure = err
		return err
	}
	if seeker, ok := c.body.(io.Seeker); ok {
		if _, c.failure = seeker.Seek(n, io.SeekCurrent); c.failure == nil {
			c.at += n
		}
		return c.failure
	}
	_, err := io.CopyN(io.Discard, c, n)
	return err
}

func (c *cursor) Close() {
	if c.body != nil {
		c.body.Close()
		c.body = nil
	}
	if c.cancel != nil {
		c.watchdog.Stop()
		c.cancel(nil)
	}
}
