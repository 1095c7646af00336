package testbed

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestAProgramThatEndsEarlyIsQuoted(t *testing.T) {
	_, err := StartProcess(ProcessOptions{Path: Program(t, "sh"), Args: []string{"-c", "echo no luck; exit 3"}, Addr: DeadAddr()})
	if err == nil || !strings.Contains(err.Error(), "no luck") {
		t.Errorf("got %v", err)
	}
}

func TestChromiumRunsAScriptFromNginx(t *testing.T) {
	Program(t, "nginx")
	Program(t, "chromium")
	nginx, err := StartNginx(t.TempDir(), NginxConf(fmt.Sprintf(
		`server { listen %s; default_type text/html; return 200 "<script>document.title = 6*7</script>"; }`, FreeAddr())))
	must(t, err)
	dom, err := Chromium(nginx.URL, ChromiumOptions{})
	if !strings.Contains(dom, "<title>42</title>") {
		t.Errorf("got %q, %v", dom, err)
	}
	nginx.Close()
	if got := fetch(t, http.MethodGet, nginx.URL); got.err == nil {
		t.Error("nginx still answers")
	}
}
