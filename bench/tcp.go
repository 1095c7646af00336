package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/bench/wire"
	"github.com/sluice-gateway/sluice/internal/testbed"
)

// errReported ends a run whose failure has been printed already.
var errReported = errors.New("reported")

// rerunIsolated runs the benchmark again where it may lay wires, and reports
// whether this machine has such a place.
func rerunIsolated(ctx context.Context, gateway string) (bool, error) {
	self, err := os.Executable()
	if err != nil {
		return false, err
	}
	cmd := exec.CommandContext(ctx, self, slices.Concat([]string{"-gateway", gateway}, os.Args[1:])...)
	if err := wire.Isolate(cmd); err != nil {
		fmt.Fprintf(os.Stderr, "bench: links are relays, without real TCP: %v\n", err)
		return false, nil
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	err = cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited && cmd.ProcessState.Exited() {
		err = errReported
	}
	return true, err
}

// A route is the shape of a link with real TCP.
type route struct {
	mbits, rttMillis int
	loss             float64
	congestion       string
}

// wire returns a link to the server at target, and the URL by which to use it.
func (s *scene) wire(target string, r route) (*wire.Wire, string) {
	if !s.options.wired {
		panic(skip("it needs a TUN device and a network namespace"))
	}
	u, err := url.Parse(target)
	check(err)
	w, err := wire.Lay(wire.Options{
		Server: netip.MustParseAddrPort(u.Host), Mbit: r.mbits, RTT: time.Duration(r.rttMillis) * time.Millisecond,
		Loss: r.loss, Congestion: r.congestion,
	})
	check(err)
	s.later(w.Close)
	return w, u.Scheme + "://" + w.Addr.String()
}

// A front is nginx with TLS 1.3 and HTTP/2 before a server, as providers have it.
type front struct {
	url, dir string
}

func (s *scene) front(target string) front {
	dir, addr := s.tempDir(), testbed.FreeAddr()
	f := front{"https://" + addr, dir}
	f.certify()
	s.adopt(testbed.StartNginx(dir, testbed.NginxConf(fmt.Sprintf(`%s
		upstream origin { server %s; keepalive 256; }
		server {
			listen %s ssl http2 backlog=4096;
			ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;
			location / { proxy_pass http://origin; proxy_set_header Host 127.0.0.1; }
		}`, nginxStreaming, host(target), addr))))
	return f
}

func (f front) certFile() string { return filepath.Join(f.dir, "cert.pem") }

// certify writes a key, and a certificate for the far end of any wire.
func (f front) certify() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	for far := wire.Far.Addr(); wire.Far.Contains(far); far = far.Next() {
		template.IPAddresses = append(template.IPAddresses, far.AsSlice())
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	check(os.WriteFile(f.certFile(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	check(os.WriteFile(filepath.Join(f.dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
}

func (f front) trust() *tls.Config {
	cert, err := os.ReadFile(f.certFile())
	check(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return &tls.Config{RootCAs: roots}
}
