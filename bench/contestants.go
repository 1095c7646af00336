package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// A contestant is a server to put in front of upstreams.
type contestant struct {
	name    string
	program string // that a peer needs on PATH
	start   func(s *scene, upstreams []string) *server
}

// ownName marks the contestant that the targets bind.
const ownName = "Sluice"

var (
	sluice   = gateway(ownName)
	fixed10  = gateway(ownName+", limit 10", "GATEWAY_CONCURRENCY=10")
	fixed100 = gateway(ownName+", limit 100", "GATEWAY_CONCURRENCY=100")

	rainbowBlocks = rainbow("Rainbow by blocks", "block")
	rainbowCARs   = rainbow("Rainbow by CAR", "car")

	haproxy12 = haproxy(12)
	haproxy36 = haproxy(36)

	nginxPlain  = nginx("nginx", "")
	nginxStream = nginx("nginx pass-through", nginxStreaming)
	nginxCache  = nginx("nginx proxy_cache", nginxCaching)
)

const (
	nginxKeepAlive = `proxy_http_version 1.1; proxy_set_header Connection ""; keepalive_requests 100000000;`
	nginxStreaming = nginxKeepAlive + `proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;`
	nginxCaching   = nginxKeepAlive + `sendfile on; tcp_nopush on; open_file_cache max=100;
		proxy_cache_path cache keys_zone=all:16m; proxy_cache all; proxy_cache_key $request_uri; proxy_cache_valid 200 1h;
		proxy_force_ranges on;`
)

// start starts the scene's contestant.
func (s *scene) start(upstreams ...string) *server { return s.who.start(s, upstreams) }

func build(ctx context.Context, dir string) (string, error) {
	path := filepath.Join(dir, "gateway")
	cmd := exec.CommandContext(ctx, "go", "build", "-o", path, "github.com/sluice-gateway/sluice/cmd/gateway")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the gateway: %w\n%s", err, output)
	}
	return path, nil
}

// gateway returns the gateway with the given variables set.
func gateway(name string, settings ...string) contestant {
	return contestant{name: name, start: func(s *scene, upstreams []string) *server {
		addr, admin := testbed.FreeAddr(), testbed.FreeAddr()
		env := append([]string{
			"GATEWAY_LISTEN=" + addr,
			"GATEWAY_ADMIN_LISTEN=" + admin,
			"GATEWAY_UPSTREAMS=" + strings.Join(upstreams, ","),
		}, settings...)
		server := s.adopt(testbed.StartProcess(testbed.ProcessOptions{Path: s.options.gateway, Env: env, Addr: addr}))
		server.admin = "http://" + admin
		s.awaitReady(server)
		s.saveProfiles(server)
		return server
	}}
}

// rainbow returns Rainbow with remote backends, and no way off the machine.
func rainbow(name, mode string) contestant {
	return contestant{name, "rainbow", func(s *scene, upstreams []string) *server {
		addr, dir := testbed.FreeAddr(), s.tempDir()
		return s.adopt(testbed.StartProcess(testbed.ProcessOptions{Path: "rainbow", Addr: addr, Dir: dir, Env: []string{
			"RAINBOW_DATADIR=" + dir,
			"RAINBOW_GATEWAY_LISTEN_ADDRESS=" + addr,
			"RAINBOW_CTL_LISTEN_ADDRESS=" + testbed.FreeAddr(),
			"RAINBOW_REMOTE_BACKENDS=" + strings.Join(upstreams, ","),
			"RAINBOW_REMOTE_BACKENDS_MODE=" + mode,
			"RAINBOW_LIBP2P=false", "RAINBOW_BITSWAP=false", "RAINBOW_DHT_ROUTING=off",
			"RAINBOW_LIBP2P_LISTEN_ADDRS=/ip4/127.0.0.1/tcp/0",
			"RAINBOW_AUTOCONF=false", "RAINBOW_HTTP_ROUTERS=", "RAINBOW_BOOTSTRAP=", "RAINBOW_DNSLINK_RESOLVERS=",
		}}))
	}}
}

// haproxy returns HAProxy with a fixed limit and a queue of 200 ms.
func haproxy(maxconn int) contestant {
	return contestant{fmt.Sprint("HAProxy, maxconn ", maxconn), "haproxy", func(s *scene, upstreams []string) *server {
		addr, path := testbed.FreeAddr(), filepath.Join(s.tempDir(), "haproxy.cfg")
		check(os.WriteFile(path, fmt.Appendf(nil, `global
  maxconn 4000
listen gateway
  mode http
  bind %s
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  timeout queue 200ms
  http-reuse always
  server origin %s maxconn %d
`, addr, host(upstreams[0]), maxconn), 0o600))
		return s.adopt(testbed.StartProcess(testbed.ProcessOptions{Path: "haproxy", Args: []string{"-db", "-f", path}, Addr: addr}))
	}}
}

// nginx returns nginx with two workers and the given directives.
func nginx(name, directives string) contestant {
	return contestant{name, "nginx", func(s *scene, upstreams []string) *server {
		return s.nginx(s.tempDir(), directives, "server "+host(upstreams[0])+";")
	}}
}

func (s *scene) nginx(dir, directives, upstream string) *server {
	return s.adopt(testbed.StartNginx(dir, testbed.NginxConf(fmt.Sprintf(`%s
		upstream origin { %s keepalive 64; }
		server { listen %s backlog=4096; location / { proxy_pass http://origin; } }`,
		directives, upstream, testbed.FreeAddr()))))
}

func host(url string) string { return strings.TrimPrefix(url, "http://") }
