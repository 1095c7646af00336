// Package stores runs the servers that CARs are published to: sshd, a registry,
// and a stand-in for buckets.
package stores

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// SSHD is an sshd that lets the current user in with one key. It allows one
// session on a connection, and few logins at once.
type SSHD struct {
	*testbed.Process
	User string
	// KeyFile holds Key. KnownHosts has one of the host's two kinds of key, and
	// not the one that a Go client prefers.
	KeyFile, KnownHosts string
	Key                 ed25519.PrivateKey

	hostKey ed25519.PublicKey
	options testbed.ProcessOptions
}

// StartSSHD runs the sshd on PATH, on loopback, with its files in dir.
func StartSSHD(dir string) (*SSHD, error) {
	program, pathErr := exec.LookPath("sshd")
	me, userErr := user.Current()
	other, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(pathErr, userErr, keyErr); err != nil {
		return nil, err
	}
	if me.Uid == "0" { // as sshd's service does when it starts
		if err := os.MkdirAll("/run/sshd", 0o755); err != nil {
			return nil, err
		}
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	hostPublic, host, _ := ed25519.GenerateKey(nil)
	public, key, _ := ed25519.GenerateKey(nil)
	s := &SSHD{User: me.Username, KeyFile: in("id"), KnownHosts: in("known_hosts"), Key: key, hostKey: hostPublic}
	s.options = testbed.ProcessOptions{Path: program, Args: []string{"-D", "-e", "-f", in("sshd_config")}, Addr: testbed.FreeAddr()}
	for name, text := range map[string][]byte{
		"id":              privateText(ssh.MarshalPrivateKey(key, "")),
		"host_ed25519":    privateText(ssh.MarshalPrivateKey(host, "")),
		"host_ecdsa":      privateText(ssh.MarshalPrivateKey(other, "")),
		"authorized_keys": PublicText(public),
		"sshd_config": fmt.Appendf(nil, `ListenAddress %s
			HostKey %s
			HostKey %s
			AuthorizedKeysFile %s
			PidFile none
			StrictModes no
			UsePAM no
			AuthenticationMethods publickey
			PermitUserRC no
			MaxSessions 1
			MaxStartups 5
			Subsystem sftp internal-sftp
			`, s.options.Addr, in("host_ed25519"), in("host_ecdsa"), in("authorized_keys")),
	} {
		if err := os.WriteFile(in(name), text, 0o600); err != nil {
			return nil, err
		}
	}
	return s, errors.Join(s.knownAs(s.options.Addr), s.Start())
}

func privateText(key *pem.Block, err error) []byte {
	if err != nil {
		panic(err) // the kinds of key are known
	}
	return pem.EncodeToMemory(key)
}

// PublicText returns a key as authorized_keys and known_hosts have it.
func PublicText(key ed25519.PublicKey) []byte {
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		panic(err) // the kind of key is known
	}
	return ssh.MarshalAuthorizedKey(public)
}

// Start starts it again after Close, which leaves open connections alone.
func (s *SSHD) Start() (err error) {
	s.Process, err = testbed.StartProcess(s.options)
	return err
}

func (s *SSHD) knownAs(addr string) error {
	known, _ := os.ReadFile(s.KnownHosts) // there is none at first
	return os.WriteFile(s.KnownHosts, fmt.Appendf(known, "%s %s", knownhosts.Normalize(addr), PublicText(s.hostKey)), 0o600)
}

// Upstream returns an sftp or ssh URL that reaches it by the given address, which
// it adds to KnownHosts.
func (s *SSHD) Upstream(scheme, addr, path string) string {
	if err := s.knownAs(addr); err != nil {
		panic(err)
	}
	query := url.Values{"key": {s.KeyFile}, "known_hosts": {s.KnownHosts}}
	return (&url.URL{Scheme: scheme, User: url.User(s.User), Host: addr, Path: path, RawQuery: query.Encode()}).String()
}
