package deploytest

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/sluice-gateway/sluice/internal/config"
)

type service struct {
	Environment map[string]string
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
	Volumes []struct{ Type, Source string }
}

func TestComposeFileIsValidAndPublishesOnlyNginx(t *testing.T) {
	t.Parallel()
	var project struct{ Services map[string]service }
	check(t, json.Unmarshal(output(t, ".", "docker-compose", "config", "--format", "json"), &project))

	var public []string
	for name, s := range project.Services {
		for _, port := range s.Ports {
			if port.HostIP != "127.0.0.1" {
				public = append(public, name)
			}
		}
		for _, volume := range s.Volumes {
			// Docker would mount an empty folder in place of a missing file.
			if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	if !slices.Equal(public, []string{"nginx"}) {
		t.Errorf("published beyond loopback: %v", public)
	}

	var environ []string
	for name, value := range project.Services["gateway"].Environment {
		environ = append(environ, name+"="+value)
	}
	if cfg, warnings, err := config.Load(environ); err != nil || warnings != nil || cfg.RequireSource() != nil {
		t.Errorf("the gateway's settings: error %v, warnings %q, upstreams %d", err, warnings, len(cfg.Upstreams))
	}
}
