package upstream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	s3RenewEvery   = 15 * time.Minute // or sooner, at half of their remaining life
	s3RenewPause   = 5 * time.Second  // the least time between two attempts
	s3RenewTimeout = 10 * time.Second
)

// s3Credentials keeps keys fresh. They are renewed in the background, so a
// request waits only while there are none that it could use. The SDK's own cache
// makes all requests wait at each expiry, and asks a failing source for each.
type s3Credentials struct {
	fetch    func(context.Context) (aws.Credentials, error)
	ctx      context.Context // ends at close
	stop     context.CancelFunc
	renewals sync.WaitGroup

	mu       sync.Mutex
	keys     aws.Credentials
	usable   bool
	err      error // of the last attempt
	due      time.Time
	renewing chan struct{} // closed when the attempt under way ends
}

func newS3Credentials(fetch func(context.Context) (aws.Credentials, error)) *s3Credentials {
	c := &s3Credentials{fetch: fetch}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// get returns keys to sign with, or empty ones for an unsigned request.
func (c *s3Credentials) get(ctx context.Context) (aws.Credentials, error) {
	keys, renewing, err := c.current()
	if renewing == nil {
		return keys, err
	}
	select {
	case <-renewing:
		keys, _, err = c.current()
		return keys, err
	case <-ctx.Done():
		return aws.Credentials{}, ctx.Err()
	}
}

// current starts a renewal if one is due. If no keys are usable, it returns an
// error, and the renewal to wait for if there is one.
func (c *s3Credentials) current() (keys aws.Credentials, renewing <-chan struct{}, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.renewing == nil && !now.Before(c.due) && c.ctx.Err() == nil {
		c.renewing = make(chan struct{})
		c.renewals.Go(c.renew)
	}
	if c.usable && (!c.keys.CanExpire || now.Before(c.keys.Expires)) {
		return c.keys, nil, nil
	}
	if c.err == nil {
		return keys, c.renewing, errors.New("the AWS credentials have expired")
	}
	return keys, c.renewing, c.err
}

func (c *s3Credentials) renew() {
	ctx, cancel := context.WithTimeout(c.ctx, s3RenewTimeout)
	defer cancel()
	keys, err := c.fetch(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	wait := s3RenewPause
	switch {
	case err == nil:
		c.keys, c.usable, wait = keys, true, s3RenewEvery
		if keys.CanExpire {
			wait = max(min(wait, time.Until(keys.Expires)/2), s3RenewPause)
		}
	case c.keys.HasKeys(): // they serve until they expire
	case errors.Is(err, errNoCredentials):
		c.usable, wait = true, time.Minute
	default:
		c.usable = false
	}
	c.err, c.due = err, time.Now().Add(wait)
	close(c.renewing)
	c.renewing = nil
}

func (c *s3Credentials) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.renewals.Wait()
}
