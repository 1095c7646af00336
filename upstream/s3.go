package upstream

import (
	"context"
	"crypto/x509"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/store/s3"
)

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
// each, named after its multihash. It never repeats a request, so that a limiter
// sees each refusal.
type S3Store struct {
	bucket *s3.Place
	blocks *store.BlockFiles
}

// NewS3 checks the URL and the AWS settings. It does not contact the bucket.
func NewS3(opts S3Options) (*S3Store, error) {
	bucket, err := s3.New(opts.URL, conns.Options{MaxIdle: opts.MaxConns, RootCAs: opts.RootCAs})
	if err != nil {
		return nil, err
	}
	return &S3Store{bucket, store.NewBlockFiles(bucket, bucket.Bucket().Naming)}, nil
}

// Get implements Store.
func (s *S3Store) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	return s.blocks.Get(ctx, c)
}

// Stat implements Store. S3 answers it without a reason, so a missing bucket
// looks like a missing block. Get tells them apart.
func (s *S3Store) Stat(ctx context.Context, c cid.Cid) error { return s.blocks.Stat(ctx, c) }

// Put stores a block. Its errors are those of a Store.
func (s *S3Store) Put(ctx context.Context, b block.Block) error {
	return s.bucket.Write(ctx, s.bucket.Bucket().Naming.File(b.Key()), b.Data())
}

// Delete removes a block. It is no error if the bucket lacks it.
func (s *S3Store) Delete(ctx context.Context, c cid.Cid) error {
	return s.bucket.Delete(ctx, s.bucket.Bucket().Naming.File(block.Key(c)))
}

// Check finds a block in the bucket and reads it. The error wraps
// block.ErrNotFound if the bucket answers, but has none where they are sought.
func (s *S3Store) Check(ctx context.Context) error { return s.blocks.Check(ctx) }

// Close stops the renewal of credentials and closes idle connections.
func (s *S3Store) Close() error { return s.bucket.Close() }
