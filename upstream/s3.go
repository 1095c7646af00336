package upstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/conns"
)

// s3Fresh is how long one object that was read shows the bucket to be readable.
const s3Fresh = time.Second

// S3Options configure an S3Store. Credentials, region and endpoint come from
// the AWS variables and files, as for any program that uses the AWS SDK.
type S3Options struct {
	// URL is s3://bucket or s3://bucket/prefix, with ?keyTransform=suffix or
	// ?keyTransform=next-to-last/2 where the objects are sharded.
	URL string
	// MaxConns is how many connections are kept open. The default is 256.
	MaxConns int
	// RootCAs are the certificates to trust. Nil means AWS_CA_BUNDLE, or the system's.
	RootCAs *x509.CertPool
}

// An S3Store keeps blocks in a bucket as Kubo's S3 datastore does: one object
// each, named after its multihash.
//
// It never repeats a request. It uses the SDK's signer and credentials but not
// its client, so that a limiter sees each refusal, with its Retry-After.
type S3Store struct {
	bucket      s3Bucket
	credentials *s3Credentials
	transport   *conns.Transport
	lastRead    atomic.Pointer[s3Read]
}

// An s3Read is an object that the bucket has let us read.
type s3Read struct {
	url string
	at  time.Time
}

// NewS3 checks the URL and the AWS settings. It does not contact the bucket.
func NewS3(opts S3Options) (*S3Store, error) {
	bucket, err := s3ParseURL(opts.URL)
	if err != nil {
		return nil, err
	}
	cfg, err := s3LoadConfig(context.Background())
	if err != nil {
		return nil, err
	}
	if err := bucket.locate(cfg); err != nil {
		return nil, err
	}
	transport := newTransport(HTTPOptions{MaxConns: opts.MaxConns, RootCAs: cmp.Or(opts.RootCAs, cfg.rootCAs())})
	return &S3Store{bucket: bucket, credentials: newS3Credentials(s3FetchKeys), transport: transport}, nil
}

// Get implements Store.
func (s *S3Store) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	if b, ok := block.Inline(c); ok {
		return b, nil
	}
	res, err := s.read(ctx, http.MethodGet, c)
	if err != nil {
		return block.Block{}, err
	}
	return readBlock(res, c)
}

// Stat implements Store. S3 answers it without a reason, so a missing bucket
// looks like a missing block. Get tells them apart.
func (s *S3Store) Stat(ctx context.Context, c cid.Cid) error {
	if _, ok := block.Inline(c); ok {
		return nil
	}
	res, err := s.read(ctx, http.MethodHead, c)
	if err == nil {
		discard(res)
	}
	return err
}

// Put stores a block. Its errors are those of a Store.
func (s *S3Store) Put(ctx context.Context, b block.Block) error {
	res, err := s.send(ctx, http.MethodPut, s.bucket.url(b.Key()), b.Data())
	if err == nil {
		discard(res)
	}
	return err
}

// Close stops the renewal of credentials and closes idle connections.
func (s *S3Store) Close() error {
	s.credentials.close()
	s.transport.CloseIdleConnections()
	return nil
}

// read asks for a block. Without the right to list, S3 denies access to a
// missing object, so a denial is a miss for as long as another can be read.
func (s *S3Store) read(ctx context.Context, method string, c cid.Cid) (*http.Response, error) {
	if err := block.Check(c); err != nil {
		return nil, err
	}
	url := s.bucket.url(block.Key(c))
	res, err := s.send(ctx, method, url, nil)
	if err == nil {
		s.lastRead.Store(&s3Read{url, time.Now()})
	} else if errors.Is(err, errS3Denied) && s.stillReadable(ctx) {
		err = block.ErrNotFound
	}
	return res, err
}

func (s *S3Store) stillReadable(ctx context.Context) bool {
	last := s.lastRead.Load()
	if last == nil || time.Since(last.at) < s3Fresh {
		return last != nil
	}
	res, err := s.send(ctx, http.MethodHead, last.url, nil)
	if err == nil {
		discard(res)
		s.lastRead.Store(&s3Read{last.url, time.Now()})
	}
	return err == nil
}

// send returns the answer if it is a success. It follows no redirect.
func (s *S3Store) send(ctx context.Context, method, url string, body []byte) (*http.Response, error) {
	keys, err := s.credentials.get(ctx)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("making a request to S3: %w", err)
	}
	req.Header.Set("User-Agent", "sluice")
	if keys.HasKeys() {
		sum := sha256.Sum256(body)
		hash := hex.EncodeToString(sum[:])
		req.Header.Set("X-Amz-Content-Sha256", hash)
		signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }) // S3 escapes once
		if err := signer.SignHTTP(ctx, keys, req, hash, "s3", s.bucket.region, time.Now()); err != nil {
			return nil, fmt.Errorf("signing a request to S3: %w", err)
		}
	}
	res, err := s.transport.RoundTrip(req)
	if err != nil {
		return nil, withoutAddresses(err)
	}
	if res.StatusCode/100 != 2 {
		return nil, s3Failure(res, s.bucket.region, keys.HasKeys())
	}
	return res, nil
}
