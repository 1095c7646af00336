package upstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"

	"github.com/ipfs/go-cid"
	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/sluice-gateway/sluice/block"
)

// S3Options configure an S3Store. Credentials, region and endpoint come from
// the usual AWS variables.
type S3Options struct {
	// URL is s3://bucket or s3://bucket/prefix.
	URL string
	// MaxConns is how many connections are kept open. The default is 256.
	MaxConns int
}

// An S3Store keeps blocks in a bucket as Kubo's S3 datastore does: one object
// each, named after its multihash.
//
// Each call is exactly one request. It uses minio-go's signer and credentials
// but not its client, which sleeps after a refusal even with retries off and
// hides Retry-After, and so would mislead a limiter.
type S3Store struct {
	bucket      s3Bucket
	credentials *s3Credentials
	transport   *http.Transport
}

// NewS3 checks the URL and the AWS variables. It does not contact the bucket.
func NewS3(opts S3Options) (*S3Store, error) {
	bucket, err := s3BucketAt(opts.URL)
	if err != nil {
		return nil, err
	}
	credentials, err := s3CredentialsFromEnv()
	if err != nil {
		return nil, err
	}
	transport := newTransport(HTTPOptions{MaxConns: opts.MaxConns})
	return &S3Store{bucket: bucket, credentials: credentials, transport: transport}, nil
}

// Get implements Store.
func (s *S3Store) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	if b, ok := block.Inline(c); ok {
		return b, nil
	}
	res, err := s.do(ctx, http.MethodGet, block.Key(c), nil)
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
	res, err := s.do(ctx, http.MethodHead, block.Key(c), nil)
	if err == nil {
		discard(res)
	}
	return err
}

// Put stores a block. Its errors are those of a Store.
func (s *S3Store) Put(ctx context.Context, b block.Block) error {
	res, err := s.do(ctx, http.MethodPut, b.Key(), b.Data())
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

// do returns the answer if it is a success. It follows no redirect.
func (s *S3Store) do(ctx context.Context, method, key string, body []byte) (*http.Response, error) {
	keys, err := s.credentials.get(ctx)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, s.bucket.base+flatfsName(key), bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("making a request to S3: %w", err)
	}
	req.Header.Set("User-Agent", "sluice")
	signed := keys.AccessKeyID != ""
	if signed {
		sum := sha256.Sum256(body)
		req.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(sum[:]))
		req = signer.SignV4(*req, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken, s.bucket.region)
	}
	res, err := s.transport.RoundTrip(req)
	if err != nil {
		return nil, withoutAddresses(err)
	}
	if res.StatusCode/100 != 2 {
		return nil, s3Failure(res, s.bucket.region, signed)
	}
	return res, nil
}
