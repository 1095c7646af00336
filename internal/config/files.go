package config

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxCAFile = 1 << 20

var (
	lineEnd = regexp.MustCompile(`\r\n?`)
	indent  = regexp.MustCompile(`\n\s+`) // as pasting leaves it
)

// readText reads a file of at most limit bytes, in UTF-8 or as its BOM says.
// Its lines come to end in \n.
func readText(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB", path, limit>>10)
	}
	return lineEnd.ReplaceAll(text, []byte("\n")), err
}

// readCAFile refuses a file with one damaged certificate, which
// CertPool.AppendCertsFromPEM would pass over in silence.
func readCAFile(path string) (*x509.CertPool, error) {
	text, err := readText(path, maxCAFile)
	if err != nil {
		return nil, err
	}
	const begin = "-----BEGIN CERTIFICATE-----"
	pieces := bytes.Split(text, []byte(begin))[1:]
	if len(pieces) == 0 {
		return nil, fmt.Errorf("%s has no line %s; `openssl x509 -inform der` converts a binary certificate", path, begin)
	}
	pool := x509.NewCertPool()
	for i, piece := range pieces {
		block, _ := pem.Decode(append([]byte(begin), indent.ReplaceAll(piece, []byte("\n"))...))
		if block == nil {
			return nil, fmt.Errorf("%s: certificate %d is damaged or cut short", path, i+1)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: certificate %d: %w", path, i+1, err)
		}
		pool.AddCert(certificate)
	}
	return pool, nil
}
