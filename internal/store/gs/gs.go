// Package gs is the place that a gs:// URL names, read through the JSON API of
// Google Cloud Storage.
package gs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/web"
)

// A Place is a prefix in a bucket. It never repeats a request.
type Place struct {
	bucket    store.Bucket
	objects   string // the URL of the bucket's collection of them
	tokens    *store.Keyring[string]
	transport *conns.Transport
}

// New contacts nobody. Like Google's own clients, it sends no credentials to the
// emulator that STORAGE_EMULATOR_HOST may name.
func New(u *url.URL, opts conns.Options) (*Place, error) {
	emulator := strings.TrimSpace(os.Getenv("STORAGE_EMULATOR_HOST"))
	if emulator == "" {
		return newAt("https://storage.googleapis.com", store.NewKeyring(fetchToken), u, opts)
	}
	if !strings.Contains(emulator, "://") {
		emulator = "http://" + emulator
	}
	at, err := url.Parse(emulator)
	if err != nil || at.Host == "" || at.Scheme != "http" && at.Scheme != "https" {
		return nil, errors.New("STORAGE_EMULATOR_HOST must be a host and port, or an http or https URL")
	}
	return newAt(at.Scheme+"://"+at.Host, store.NewKeyring(noToken), u, opts)
}

func newAt(service string, tokens *store.Keyring[string], u *url.URL, opts conns.Options) (*Place, error) {
	bucket, err := store.BucketAt(u)
	if err != nil {
		return nil, err
	}
	return &Place{bucket, service + "/storage/v1/b/" + escape(bucket.Name) + "/o", tokens, conns.New(opts)}, nil
}

// escape makes one segment of a path, in which Google wants a plus escaped too.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

// Bucket returns what the URL names.
func (p *Place) Bucket() store.Bucket { return p.bucket }

// Close stops the renewal of tokens and closes idle connections.
func (p *Place) Close() error {
	p.tokens.Close()
	p.transport.CloseIdleConnections()
	return nil
}

// Read implements store.Place.
func (p *Place) Read(ctx context.Context, name string, offset, length int64) (store.Body, error) {
	if length == 0 { // the API has no HEAD
		_, err := p.Describe(ctx, p.bucket.Object(name))
		return store.Body{ReadCloser: http.NoBody}, err
	}
	return store.ReadURL(ctx, p.objects+"/"+escape(p.bucket.Object(name))+"?alt=media", offset, length, p.send)
}

// List implements store.Place.
func (p *Place) List(ctx context.Context, found func(store.File) bool) error {
	return p.bucket.List(ctx, p, found)
}

const objectFields = "name,size,generation"

type object struct {
	Name             string
	Size, Generation json.Number // which the API puts in quotes
}

func (o object) file() store.File {
	size, _ := o.Size.Int64() // an empty object may have none
	return store.File{Name: o.Name, Size: size, Version: o.Generation.String()}
}

// Describe implements store.Objects.
func (p *Place) Describe(ctx context.Context, name string) (store.File, error) {
	found, err := get[object](ctx, p, p.objects+"/"+escape(name), url.Values{"fields": {objectFields}})
	return found.file(), err
}

// Page implements store.Objects.
func (p *Place) Page(ctx context.Context, prefix, token string) (objects []store.File, next string, err error) {
	query := url.Values{"prefix": {prefix}, "fields": {"nextPageToken,items(" + objectFields + ")"}}
	if token != "" {
		query.Set("pageToken", token)
	}
	page, err := get[struct {
		Items         []object
		NextPageToken string
	}](ctx, p, p.objects, query)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: the bucket does not exist", web.StatusError(http.StatusNotFound))
	}
	for _, item := range page.Items {
		objects = append(objects, item.file())
	}
	return objects, page.NextPageToken, err
}

func get[T any](ctx context.Context, p *Place, url string, query url.Values) (answer T, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"?"+query.Encode(), nil)
	if err != nil {
		return answer, err
	}
	res, err := p.send(req)
	if err != nil {
		return answer, err
	}
	text, err := store.ReadPage(res)
	if err == nil && json.Unmarshal(text, &answer) != nil {
		err = errors.New("the answer is not Cloud Storage's")
	}
	return answer, err
}

// send returns the answer if it is a success. It follows no redirect.
func (p *Place) send(req *http.Request) (*http.Response, error) {
	token, err := p.tokens.Get(req.Context())
	if err != nil {
		return nil, err
	}
	if req.Header.Set("User-Agent", "sluice"); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	res, err := p.transport.RoundTrip(req)
	if err != nil {
		return nil, web.WithoutAddresses(err)
	}
	if res.StatusCode/100 == 2 {
		return res, nil
	}
	web.Discard(res)
	switch status := res.StatusCode; {
	case token == "" && (status == http.StatusUnauthorized || status == http.StatusForbidden):
		return nil, fmt.Errorf("%w (%w): no Google credentials were found, and the bucket is not public", web.StatusError(status), store.ErrDenied)
	case status == http.StatusForbidden:
		return nil, fmt.Errorf("%w: the credentials need storage.objects.get and storage.objects.list", store.Failure(res))
	}
	return nil, store.Failure(res)
}
