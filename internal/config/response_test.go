package config

import (
	"net/http"
	"reflect"
	"strings"
	"testing"
)

func TestResponseHeadersAreReadAsPeopleWriteThem(t *testing.T) {
	policy := http.Header{"Content-Security-Policy": {"default-src 'self'"}}
	for text, want := range map[string]http.Header{
		`content-security-policy: default-src 'self'`:      policy,
		`"Content-Security-Policy: default-src 'self'"`:    policy,
		"Cache-Control: public, max-age=60, A: b,\r\n\nC:": {"Cache-Control": {"public, max-age=60"}, "A": {"b"}, "C": nil},
		"A: https://a.example, https://b.example, A: c":    {"A": {"https://a.example, https://b.example", "c"}},
		`A:, Alt-Svc: h3=":443", h2=":443"`:                {"A": nil, "Alt-Svc": {`h3=":443", h2=":443"`}},
	} {
		if cfg, _, err := Load([]string{"GATEWAY_RESPONSE_HEADERS=" + text}); err != nil || !reflect.DeepEqual(cfg.ResponseHeaders, want) {
			t.Errorf("%s gives %q, %v", text, cfg.ResponseHeaders, err)
		}
	}
	for _, bad := range []string{"A", "A=b", "A b: c", "A: b\rC", "content-length: 1", "ETag:", "Vary:", `{"A": ["b"]}`, "A: " + strings.Repeat("b", maxResponseHeaders)} {
		if got, err := parseResponseHeaders(bad); err == nil {
			t.Errorf("%q gives %q", bad, got)
		}
	}
}

func FuzzResponseHeaders(f *testing.F) {
	f.Add("A: b, c, D:\nE: https://f")
	f.Fuzz(func(t *testing.T, text string) {
		header, _ := parseResponseHeaders(text)
		for name, values := range header {
			if name == "" || strings.ContainsAny(name+strings.Join(values, ""), "\r\n\x00") {
				t.Errorf("took %q: %q", name, values)
			}
		}
	})
}
