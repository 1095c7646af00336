package config

import (
	"strings"
	"testing"
)

func TestKubernetesServiceVariablesCauseNoWarning(t *testing.T) {
	var environ []string
	for _, service := range []string{"GATEWAY", "GATEWAY_ADMIN", "GATEWAY_UPSTREAM_0"} {
		for _, variable := range []string{
			"SERVICE_HOST=192.0.2.1", "SERVICE_PORT=80", "SERVICE_PORT_HTTP_ALT=80", "PORT=tcp://192.0.2.1:80",
			"PORT_80_TCP=tcp://192.0.2.1:80", "PORT_80_TCP_PROTO=tcp", "PORT_80_TCP_PORT=80", "PORT_4001_UDP_ADDR=192.0.2.1",
		} {
			environ = append(environ, service+"_"+variable)
		}
	}
	if _, warnings, err := Load(environ); warnings != nil || err != nil {
		t.Errorf("warnings %q, error %v", warnings, err)
	}
	if _, warnings, _ := Load([]string{"GATEWAY_PORT=8080"}); len(warnings) != 1 || !strings.Contains(warnings[0], "GATEWAY_PORT") {
		t.Errorf("a port that a person has set gets the warnings %q", warnings)
	}
}
