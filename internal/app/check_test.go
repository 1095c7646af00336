package app_test

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/app"
	"github.com/sluice-gateway/sluice/internal/app/apptest"
	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/testbed"
)

// wantReport runs the check. It must fail if, and only if, a fault is wanted.
func wantReport(t *testing.T, want string, samples []cid.Cid, environ ...string) {
	t.Helper()
	cfg, _, err := config.Load(environ)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	err = app.Check(t.Context(), cfg, &out, samples...)
	if text, fault := strings.CutPrefix(want, "FAULT "); fault != (err != nil) || !strings.Contains(out.String(), text) {
		t.Errorf("%v, and want %q:\n%s", err, want, out.String())
	}
}

func TestCheckTellsWhatCannotServeFromWhatServesOnlyItsPins(t *testing.T) {
	content := testbed.NewContent()
	pinned := content.Put(cid.Raw, []byte("pinned"))
	origin := testbed.NewOrigin(content, testbed.OriginOptions{CAR: true, MissStatus: http.StatusForbidden})
	defer origin.Close()
	const login = "<!doctype html><title>Sign in</title>"
	for name, c := range map[string]struct {
		passes        string // what reaches the origin; all else gets the status and the body
		status        int
		body          string
		alone, sample string
	}{
		"403 for what it does not pin": {"/ipfs/", 0, "", "raw blocks and CARs", "holds 1 of 1"},
		"403 for the probe too":        {pinned.String(), 403, "", "FAULT gateway check CID", "serves " + pinned.String()},
		"403 for everything":           {"nothing", 403, "", "FAULT credentials are refused", "FAULT not even"},
		"401 for everything":           {"nothing", 401, "", "FAULT missing or refused", "FAULT 401"},
		"401 for all but the probe":    {"bafkqaaa", 401, "", "FAULT missing or refused", "FAULT 401"},
		"a wrong path":                 {"nothing", 404, "", "FAULT path is wrong", "FAULT not even"},
		"a login page":                 {"nothing", 200, login, "FAULT login page", "FAULT login page"},
		"a login behind the probe":     {"bafkqaaa", 200, login, "FAULT login page", "FAULT login page"},
		"an empty 200 for everything":  {"nothing", 200, "", "FAULT other than a gateway", "FAULT other than a gateway"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.Contains(r.URL.Path, c.passes) {
					origin.ServeHTTP(w, r)
					return
				}
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}))
			defer server.Close()
			wantReport(t, c.alone, nil, "GATEWAY_UPSTREAMS="+server.URL)
			wantReport(t, c.sample, []cid.Cid{pinned}, "GATEWAY_UPSTREAMS="+server.URL)
		})
	}
}

func TestAnUpstreamIsTrustedByItsOwnCAFile(t *testing.T) {
	content, _, path, data := sample(1000)
	server := httptest.NewUnstartedServer(testbed.NewOrigin(content, testbed.OriginOptions{}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	file := write(t, filepath.Join(t.TempDir(), "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	mustServe(t, apptest.Start(t, "UPSTREAM_0_URL="+server.URL, "UPSTREAM_0_CA_FILE="+file), path, data)
	wantReport(t, "FAULT _CA_FILE", nil, "GATEWAY_UPSTREAM_0_URL="+server.URL, "GATEWAY_UPSTREAM_0_CA_FILE="+file, "GATEWAY_UPSTREAM_1_URL="+server.URL)
}
