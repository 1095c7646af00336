package testbed

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
)

var (
	nginxListen = regexp.MustCompile(`\blisten\s+(127\.0\.0\.1:\d+)`)
	nginxUser   = regexp.MustCompile(`(?m)^\s*user\s`)
	nginxPID    = regexp.MustCompile(`(?m)^\s*pid\s`)
)

// StartNginx runs the nginx on PATH with a whole configuration, whose relative
// paths lie in dir. It waits for the first "listen 127.0.0.1:port". Stop it with
// Close, since Kill would leave its workers behind.
func StartNginx(dir, conf string) (*Process, error) {
	listen := nginxListen.FindStringSubmatch(conf)
	if listen == nil {
		return nil, errors.New("the nginx configuration must listen on a port of 127.0.0.1")
	}
	path := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(path, []byte(conf), 0o600); err != nil {
		return nil, err
	}
	globals := "daemon off;"
	if !nginxPID.MatchString(conf) {
		globals += " pid nginx.pid;"
	}
	if os.Geteuid() == 0 && !nginxUser.MatchString(conf) {
		globals += " user root;" // no other user can enter a temporary directory
	}
	args := []string{"-p", dir, "-c", path, "-e", "stderr", "-g", globals}
	return StartProcess(ProcessOptions{Path: "nginx", Args: args, Addr: listen[1]})
}

// NginxConf makes a whole configuration from the inside of an http block. It
// has two workers, and writes nothing outside nginx's own directory.
func NginxConf(http string) string {
	return `worker_processes 2;
worker_rlimit_nofile 16384;
error_log stderr crit;
events { worker_connections 8192; }
http {
access_log off;
client_body_temp_path body;
proxy_temp_path proxy;
fastcgi_temp_path fastcgi;
uwsgi_temp_path uwsgi;
scgi_temp_path scgi;
` + http + "\n}\n"
}
