// Package s3 is the place that an s3:// URL names. Credentials, region and
// endpoint come from the AWS variables and files, as for any user of the AWS SDK.
package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/web"
)

// A Place is a prefix in a bucket.
//
// It never repeats a request. It uses the SDK's signer and credentials but not
// its client, so that a limiter sees each refusal, with its Retry-After.
type Place struct {
	bucket    address
	keys      *store.Keyring[aws.Credentials]
	transport *conns.Transport
}

// New checks the URL and the AWS settings. It does not contact the bucket.
func New(url string, opts conns.Options) (*Place, error) {
	bucket, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	cfg, err := loadSettings(context.Background())
	if err != nil {
		return nil, err
	}
	if err := bucket.locate(cfg); err != nil {
		return nil, err
	}
	opts.RootCAs = cmp.Or(opts.RootCAs, cfg.rootCAs())
	return &Place{bucket: bucket, keys: store.NewKeyring(fetchKeys), transport: conns.New(opts)}, nil
}

// Bucket returns what the URL names.
func (p *Place) Bucket() store.Bucket { return p.bucket.Bucket }

// Close stops the renewal of credentials and closes idle connections.
func (p *Place) Close() error {
	p.keys.Close()
	p.transport.CloseIdleConnections()
	return nil
}

// Read implements store.Place. S3 answers one of no length without a reason, so
// a missing bucket then looks like a missing file.
func (p *Place) Read(ctx context.Context, name string, offset, length int64) (store.Body, error) {
	return store.ReadURL(ctx, p.bucket.url(p.bucket.Object(name)), offset, length, func(req *http.Request) (*http.Response, error) {
		return p.send(req, nil)
	})
}

// Write stores a file.
func (p *Place) Write(ctx context.Context, name string, data []byte) error {
	res, err := p.do(ctx, http.MethodPut, p.bucket.url(p.bucket.Object(name)), data)
	if err == nil {
		web.Discard(res)
	}
	return err
}

// Delete removes a file. It is no error if there is none.
func (p *Place) Delete(ctx context.Context, name string) error {
	res, err := p.do(ctx, http.MethodDelete, p.bucket.url(p.bucket.Object(name)), nil)
	if err == nil {
		web.Discard(res)
	} else if errors.Is(err, fs.ErrNotExist) { // as Google answers, where Amazon says 204
		return nil
	}
	return err
}

// List implements store.Place.
func (p *Place) List(ctx context.Context, found func(store.File) bool) error {
	return p.bucket.List(ctx, p, found)
}

// Describe implements store.Objects.
func (p *Place) Describe(ctx context.Context, object string) (store.File, error) {
	res, err := p.do(ctx, http.MethodHead, p.bucket.url(object), nil)
	if err != nil {
		return store.File{}, err
	}
	web.Discard(res)
	return store.File{Name: object, Size: res.ContentLength, Version: res.Header.Get("ETag")}, nil
}

// Page implements store.Objects.
func (p *Place) Page(ctx context.Context, prefix, token string) (objects []store.File, next string, err error) {
	query := url.Values{"list-type": {"2"}, "prefix": {prefix}}
	if token != "" {
		query.Set("continuation-token", token)
	}
	res, err := p.do(ctx, http.MethodGet, p.bucket.root+"?"+strings.ReplaceAll(query.Encode(), "+", "%20"), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", web.StatusError(http.StatusNotFound) // no bucket says so without a reason
	} else if err != nil {
		return nil, "", err
	}
	text, err := store.ReadPage(res)
	if err != nil {
		return nil, "", err
	}
	var page struct {
		XMLName  xml.Name `xml:"ListBucketResult"`
		Contents []struct {
			Key, ETag string
			Size      int64
		}
		NextContinuationToken string
	}
	if xml.Unmarshal(text, &page) != nil {
		return nil, "", errors.New("the answer is not S3's")
	}
	for _, object := range page.Contents {
		objects = append(objects, store.File{Name: object.Key, Size: object.Size, Version: object.ETag})
	}
	return objects, page.NextContinuationToken, nil
}

func (p *Place) do(ctx context.Context, method, url string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("making a request to S3: %w", err)
	}
	return p.send(req, body)
}

// send returns the answer if it is a success. It follows no redirect.
func (p *Place) send(req *http.Request, body []byte) (*http.Response, error) {
	keys, err := p.keys.Get(req.Context())
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", "sluice")
	if keys.HasKeys() {
		sum := sha256.Sum256(body)
		hash := hex.EncodeToString(sum[:])
		req.Header.Set("X-Amz-Content-Sha256", hash)
		signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }) // S3 escapes once
		if err := signer.SignHTTP(req.Context(), keys, req, hash, "s3", p.bucket.region, time.Now()); err != nil {
			return nil, fmt.Errorf("signing a request to S3: %w", err)
		}
	}
	res, err := p.transport.RoundTrip(req)
	if err != nil {
		return nil, web.WithoutAddresses(err)
	}
	if res.StatusCode/100 != 2 {
		return nil, failure(res, p.bucket.region, keys.HasKeys())
	}
	return res, nil
}
