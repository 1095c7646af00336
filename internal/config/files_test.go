package config

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func utf16(text string) string {
	text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return text
}

func TestACAFileIsReadWholeOrRefused(t *testing.T) {
	want, text := x509.NewCertPool(), ""
	for serial := range int64(2) {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{SerialNumber: big.NewInt(serial + 1)}
		der, err := x509.CreateCertificate(nil, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	want.AppendCertsFromPEM([]byte(text))
	for name, variant := range map[string]string{
		"clean": text, "BOM": "\ufeff" + text, "UTF-16": utf16(text), "CRLF": strings.ReplaceAll(text, "\n", "\r\n"),
		"indented": strings.ReplaceAll(text, "\n", "\n  "), "joined": strings.Replace(text, "-\n-", "--", 1), "comments": "# ours\n" + text + "end",
	} {
		if got, err := readCAFile(saved(t, variant)); err != nil || !got.Equal(want) {
			t.Errorf("%s: other certificates, or %v", name, err)
		}
	}
	for variant, want := range map[string]string{
		"": "no line", text[:len(text)-40]: "certificate 2 is damaged", strings.Replace(text, "\nM", "\nA", 1): "certificate 1:",
		strings.Repeat(" ", maxCAFile+1): "larger",
	} {
		_, _, err := Load([]string{"GATEWAY_UPSTREAM_0_URL=https://a", "GATEWAY_UPSTREAM_0_CA_FILE=" + saved(t, variant)})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, _, err := Load([]string{"GATEWAY_UPSTREAM_0_URL=http://a", "GATEWAY_UPSTREAM_0_CA_FILE=" + saved(t, text)}); err == nil {
		t.Error("a CA file was taken for an upstream without TLS")
	}
}

func TestAHeadersFileMayBeSavedInAnyUsualWay(t *testing.T) {
	for _, text := range []string{utf16("X-Key: 7\r\n"), "# ours\rX-Key: 7\r"} {
		if got, err := readHeadersFile(saved(t, text)); err != nil || got.Get("X-Key") != "7" {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
