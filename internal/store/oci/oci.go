// Package oci is the place that an oci:// URL names. Its files are the layers
// that are CARs, in one tag of a repository or in all.
package oci

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/web"
)

// A Place is a repository. It repeats a request only to log in.
type Place struct {
	repository *remote.Repository
	blobs      string // their URL, up to the digest
	transport  *conns.Transport
	redirects  redirects
	manifests  manifests
}

// New contacts nobody.
func New(u *url.URL, opts conns.Options) (*Place, error) {
	ref, err := registry.ParseReference(u.Host + u.Path)
	if err != nil {
		return nil, errors.New("want oci://registry/repository in lower case, with a :tag or an @sha256:digest if need be")
	}
	p, scheme := &Place{transport: conns.New(opts)}, "https"
	if u.Scheme == "oci+http" {
		scheme = "http"
	}
	p.blobs = scheme + "://" + ref.Host() + "/v2/" + ref.Repository + "/blobs/"
	// This client drops the credentials from a request that is redirected elsewhere.
	client := &auth.Client{Client: &http.Client{Transport: p.transport}, Cache: auth.NewCache(), Credential: dockerCredential}
	client.SetUserAgent("sluice")
	p.repository = &remote.Repository{Client: client, Reference: ref, PlainHTTP: scheme == "http"}
	return p, nil
}

var errDockerConfig = errors.New("cannot read Docker's config.json, or the credential helper that it names has failed")

// dockerCredential reads Docker's file at each login, so that a new password
// needs no restart. A helper's error is dropped, since it may say anything.
func dockerCredential(ctx context.Context, host string) (auth.Credential, error) {
	saved, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err != nil {
		return auth.EmptyCredential, errDockerConfig
	}
	credential, err := credentials.Credential(saved)(ctx, host)
	if err != nil {
		return auth.EmptyCredential, errDockerConfig
	}
	return credential, nil
}

// Close closes idle connections.
func (p *Place) Close() error {
	p.transport.CloseIdleConnections()
	return nil
}

// Read implements store.Place.
func (p *Place) Read(ctx context.Context, name string, offset, length int64) (store.Body, error) {
	digest := name[strings.LastIndex(name, "@")+1:]
	if location, ok := p.redirects.get(digest); ok && length != 0 { // it is signed for GET
		body, err := store.ReadURL(ctx, location, offset, length, func(req *http.Request) (*http.Response, error) {
			return outcome(p.transport.RoundTrip(req))
		})
		if !expired(err) {
			return body, err
		}
		p.redirects.forget(digest)
	}
	ctx = auth.AppendRepositoryScope(ctx, p.repository.Reference, auth.ActionPull)
	return store.ReadURL(ctx, p.blobs+digest, offset, length, func(req *http.Request) (*http.Response, error) {
		res, err := outcome(p.repository.Client.Do(req))
		if err == nil && length != 0 && res.Request.URL.Host != req.URL.Host {
			p.redirects.put(digest, res.Request.URL.String())
		}
		return res, err
	})
}

// expired reports whether the registry may know a better place than the one that failed.
func expired(err error) bool {
	status, _ := errors.AsType[web.StatusError](err)
	return status >= 300 && status < 500 || errors.Is(err, fs.ErrNotExist)
}

// outcome returns the answer if it is a success.
func outcome(res *http.Response, err error) (*http.Response, error) {
	if err != nil {
		return nil, explain(err)
	}
	if res.StatusCode/100 != 2 {
		web.Discard(res)
		return nil, refusal(res)
	}
	return res, nil
}

func refusal(res *http.Response) error {
	err := store.Failure(res)
	if res.StatusCode == http.StatusUnauthorized || res.StatusCode == http.StatusForbidden {
		return fmt.Errorf("%w: log in with docker login or oras login, or set DOCKER_CONFIG", err)
	}
	return err
}

// explain replaces an error of oras, which quotes URLs and the server's words.
func explain(err error) error {
	if answer, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		if answer.StatusCode == http.StatusNotFound { // of a token service, too
			return web.StatusError(answer.StatusCode)
		}
		return refusal(&http.Response{StatusCode: answer.StatusCode})
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return errors.New("the registry has no TLS: use oci+http://")
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return web.WithoutAddresses(failed.Err)
	}
	switch {
	case errors.Is(err, errdef.ErrNotFound):
		return web.StatusError(http.StatusNotFound)
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return refusal(&http.Response{StatusCode: http.StatusUnauthorized})
	case errors.Is(err, errDockerConfig):
		return errDockerConfig
	}
	return errors.New("the answer is not a registry's")
}
