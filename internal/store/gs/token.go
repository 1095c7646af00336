package gs

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/sluice-gateway/sluice/internal/store"
)

// tokenScope is wider than reading needs, because a federated identity can act
// as a service account with no other. The roles decide what a token may do.
const tokenScope = "https://www.googleapis.com/auth/cloud-platform"

func noToken(context.Context) (token string, expires time.Time, err error) { return "", expires, nil }

// fetchToken looks for Google's default credentials afresh, so that a key rotated
// in a file is found. It drops the library's errors, which may quote a secret.
func fetchToken(ctx context.Context) (token string, expires time.Time, err error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport, Timeout: store.RenewTimeout})
	credentials, err := google.FindDefaultCredentials(ctx, tokenScope)
	switch {
	case err == nil:
	case os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") != "":
		return "", expires, errors.New("GOOGLE_APPLICATION_CREDENTIALS names no readable file of credentials")
	case strings.Contains(err.Error(), "could not find default credentials"): // it has no type
		return "", expires, store.ErrNoCredentials
	default:
		return "", expires, errors.New("the credentials that gcloud saved are not valid")
	}
	got, err := credentials.TokenSource.Token()
	switch {
	case err == nil:
		return got.AccessToken, got.Expiry, nil
	case credentials.JSON == nil:
		return "", expires, errors.New("cannot get a token from Google's metadata server")
	}
	return "", expires, errors.New("cannot get a token for the Google credentials: they are refused, or the service is unreachable")
}
