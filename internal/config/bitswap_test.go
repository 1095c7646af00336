package config

import (
	"fmt"
	"testing"
)

func TestBitswapListensOnlyOnTCP(t *testing.T) {
	if got, err := parseMultiaddresses("/ip4/0.0.0.0/tcp/4001, /ip6/::/tcp/4001"); err != nil || fmt.Sprint(got) != "[0.0.0.0:4001 [::]:4001]" {
		t.Errorf("got %v, and %v", got, err)
	}
	for _, bad := range []string{
		"127.0.0.1:4001", "/", "/ip4/127.0.0.1", "/ip4/127.0.0.1/udp/4001/quic-v1", "/ip4/127.0.0.1/tcp/4001/ws", "/dns4/example.com/tcp/4001",
		"/ip4/127.0.0.1/tcp/65536", "/ip4/127.0.0.1/tcp/1,/ip4/127.0.0.1/tcp/1",
	} {
		if got, err := parseMultiaddresses(bad); err == nil {
			t.Errorf("%s gave %v", bad, got)
		}
	}
}
