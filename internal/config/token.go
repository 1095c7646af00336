package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const maxTokenFile = 4 << 10

// A Token is the secret for the admin routes that change something, or the file
// that holds it. The zero Token is none.
type Token struct {
	text tokenText
	file string
}

type tokenText string

var oneWord = regexp.MustCompile(`^[!-~]+$`)

func parseToken(s string) (tokenText, error) {
	if !oneWord.MatchString(s) {
		return "", errors.New("want one word of printable ASCII, such as `openssl rand -hex 32` makes")
	}
	return tokenText(s), nil
}

// Read returns the secret, which is empty only for the zero Token or with an
// error. A file is read afresh each time.
func (t Token) Read() (string, error) {
	if t.file == "" {
		return string(t.text), nil
	}
	text, err := readText(t.file, maxTokenFile)
	if err == nil {
		t.text, err = parseToken(strings.Trim(string(text), blanks))
	}
	if err != nil {
		return "", fault(prefix+"ADMIN_TOKEN_FILE", t.file, err)
	}
	return string(t.text), nil
}

func (t Token) check() error {
	if t.text != "" && t.file != "" {
		return fmt.Errorf("%sADMIN_TOKEN and %[1]sADMIN_TOKEN_FILE are both set: want one of them", prefix)
	}
	_, err := t.Read()
	return err
}
