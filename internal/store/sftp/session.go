package sftp

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/sluice-gateway/sluice/internal/web"
)

const (
	maxKeptOpen = 64
	// hangTime ends a session whose server hangs, as on a lost disk, while its
	// sshd still answers. A request cannot be taken back in any other way.
	hangTime = 2 * time.Minute
)

// A session is the one on its connection, so any MaxSessions will do. It keeps
// CARs open, which saves a round trip for each read.
type session struct {
	conn   *ssh.Client
	client *sftp.Client

	mu   sync.Mutex
	kept map[string]*handle
}

func newSession(conn *ssh.Client) (*session, error) {
	client, err := sftp.NewClient(conn)
	if err != nil {
		return nil, errors.New("the host lets us log in, but offers no SFTP")
	}
	go func() {
		_ = client.Wait()
		conn.Close()
	}()
	return &session{conn: conn, client: client, kept: map[string]*handle{}}, nil
}

// A call is a request under way. The library's own cannot be cancelled.
type call[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func start[T any](s *session, request func() (T, error)) *call[T] {
	c := &call[T]{done: make(chan struct{})}
	go func() {
		defer time.AfterFunc(hangTime, func() { s.conn.Close() }).Stop()
		c.value, c.err = request()
		close(c.done)
	}()
	return c
}

func (c *call[T]) await(ctx context.Context) (value T, err error) {
	select {
	case <-c.done:
		return c.value, explain(c.err)
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// explain leaves out paths and the server's own words, since clients get to read it.
func explain(err error) error {
	for _, plain := range []error{fs.ErrNotExist, fs.ErrPermission} {
		if errors.Is(err, plain) {
			return plain
		}
	}
	if status, ok := errors.AsType[*sftp.StatusError](err); ok {
		return errors.New("the SFTP server answers: " + status.FxCode().Error())
	}
	if errors.Is(err, io.EOF) { // of the connection, which must not pass for a file's
		return sftp.ErrSSHFxConnectionLost
	}
	return web.WithoutAddresses(err)
}

// A handle is a file that is open, or about to be.
type handle struct {
	session *session
	path    string
	edition uint64
	file    *call[*sftp.File]
	users   int // the session counts as one while it keeps the handle
}

// open returns a handle, which the caller must release.
func (s *session) open(path string, edition uint64, keep bool) *handle {
	s.closeOutdated(edition)
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.kept[path]
	if h == nil {
		h = &handle{session: s, path: path, edition: edition}
		h.file = start(s, func() (*sftp.File, error) { return s.client.Open(path) })
		if keep {
			s.keep(h)
		}
	}
	h.users++
	return h
}

func (s *session) keep(h *handle) {
	for _, other := range s.kept {
		if len(s.kept) < maxKeptOpen {
			break
		}
		s.drop(other)
	}
	s.kept[h.path] = h
	h.users++
}

func (s *session) closeOutdated(edition uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.kept {
		if h.edition != edition {
			s.drop(h)
		}
	}
}

func (s *session) drop(h *handle) {
	delete(s.kept, h.path)
	s.leave(h)
}

func (s *session) leave(h *handle) {
	if h.users--; h.users == 0 {
		go func() {
			if <-h.file.done; h.file.err == nil {
				h.file.value.Close()
			}
		}()
	}
}

// release gives a handle back. One that has failed is not used again.
func (h *handle) release(failed bool) {
	s := h.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if failed && s.kept[h.path] == h {
		s.drop(h)
	}
	s.leave(h)
}
