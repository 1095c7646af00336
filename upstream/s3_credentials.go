package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	s3RenewEvery      = 15 * time.Minute // or sooner, at half of their remaining life
	s3RenewPause      = 5 * time.Second  // the least time between two attempts
	s3RenewTimeout    = 10 * time.Second
	s3MetadataTimeout = 2 * time.Second // off EC2, nothing may ever answer
)

// An s3Source is one of the places that AWS tools take credentials from.
type s3Source struct {
	name     string
	provider credentials.Provider
	timeout  time.Duration
	proxied  bool // it is not on this machine or its link
	optional bool // without it, requests go unsigned
}

// s3Credentials keeps keys fresh. They are renewed in the background, so a
// request waits only while there are none that it could use.
type s3Credentials struct {
	source   s3Source
	ctx      context.Context // ends at close
	stop     context.CancelFunc
	renewals sync.WaitGroup

	mu       sync.Mutex
	keys     credentials.Value
	usable   bool
	err      error // of the last attempt
	due      time.Time
	renewing chan struct{} // closed when the attempt under way ends
}

func s3CredentialsFromEnv() (*s3Credentials, error) {
	source, err := s3SourceFromEnv()
	if err != nil {
		return nil, err
	}
	c := &s3Credentials{source: source}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// s3SourceFromEnv chooses one source, in the order of the AWS SDKs. A source
// that is set up but fails is an error, not a reason to try the next.
func s3SourceFromEnv() (s3Source, error) {
	_, id := s3Env("AWS_ACCESS_KEY_ID")
	_, secret := s3Env("AWS_SECRET_ACCESS_KEY")
	_, token := s3Env("AWS_SESSION_TOKEN")
	if (id == "") != (secret == "") {
		return s3Source{}, errors.New("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together")
	}
	static := s3Source{provider: &credentials.Static{
		Value: credentials.Value{AccessKeyID: id, SecretAccessKey: secret, SessionToken: token},
	}}
	if id != "" {
		return static, nil
	}
	if name, _ := s3Env("AWS_WEB_IDENTITY_TOKEN_FILE"); name != "" {
		_, endpoint := s3Env("AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL")
		return s3Source{name: name, provider: &credentials.IAM{Endpoint: endpoint}, timeout: s3RenewTimeout, proxied: true}, nil
	}
	profile := s3Source{name: "the AWS profile", provider: &credentials.FileAWSCredentials{}, timeout: s3RenewTimeout, proxied: true}
	if keys, err := profile.fetch(context.Background()); err == nil && keys.AccessKeyID != "" {
		return profile, nil
	}
	if _, name := s3Env("AWS_PROFILE"); name != "" {
		return s3Source{}, fmt.Errorf("AWS_PROFILE is %.50q, but the shared AWS files give no credentials for it", name)
	}
	if name, _ := s3Env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"); name != "" {
		return s3Source{name: name, provider: &credentials.IAM{}, timeout: s3RenewTimeout}, nil
	}
	if _, disabled := s3Env("AWS_EC2_METADATA_DISABLED"); strings.EqualFold(disabled, "true") {
		return static, nil // with no keys
	}
	return s3Source{name: "instance metadata", provider: &credentials.IAM{}, timeout: s3MetadataTimeout, optional: true}, nil
}

// fetch drops the provider's error, which may quote a secret or a line of one.
func (s s3Source) fetch(ctx context.Context) (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	transport := &http.Transport{DisableKeepAlives: true}
	if s.proxied {
		transport.Proxy = http.ProxyFromEnvironment
	}
	keys, err := s.provider.RetrieveWithCredContext(&credentials.CredContext{Client: &http.Client{Transport: transport}, Context: ctx})
	if err != nil {
		return credentials.Value{}, fmt.Errorf("cannot get credentials from %s", s.name)
	}
	return keys, nil
}

// get returns keys to sign with, or empty ones for an unsigned request.
func (c *s3Credentials) get(ctx context.Context) (credentials.Value, error) {
	keys, renewing, err := c.current()
	if renewing == nil {
		return keys, err
	}
	select {
	case <-renewing:
		keys, _, err = c.current()
		return keys, err
	case <-ctx.Done():
		return credentials.Value{}, ctx.Err()
	}
}

// current starts a renewal if one is due. If no keys are usable, it returns an
// error, and the renewal to wait for if there is one.
func (c *s3Credentials) current() (keys credentials.Value, renewing <-chan struct{}, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.renewing == nil && !now.Before(c.due) && c.ctx.Err() == nil {
		c.renewing = make(chan struct{})
		c.renewals.Go(c.renew)
	}
	if c.usable && (c.keys.Expiration.IsZero() || now.Before(c.keys.Expiration)) {
		return c.keys, nil, nil
	}
	if c.err == nil {
		return keys, c.renewing, fmt.Errorf("the credentials from %s have expired", c.source.name)
	}
	return keys, c.renewing, c.err
}

func (c *s3Credentials) renew() {
	keys, err := c.source.fetch(c.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	wait := s3RenewPause
	switch {
	case err == nil:
		c.keys, c.usable, wait = keys, true, s3RenewEvery
		if !keys.Expiration.IsZero() {
			wait = max(min(wait, time.Until(keys.Expiration)/2), s3RenewPause)
		}
	case c.source.optional && c.keys.AccessKeyID == "":
		c.usable, wait = true, time.Minute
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
