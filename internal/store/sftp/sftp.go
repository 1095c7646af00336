// Package sftp is the place that an sftp:// URL names.
package sftp

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"io/fs"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"path"
	"strings"
	"sync/atomic"

	"github.com/sluice-gateway/sluice/internal/conns"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/store/ssh"
)

// A Place is a file or a folder on a host.
type Place struct {
	root     string
	sessions *ssh.Pool[*session]
	// edition changes with the CARs in the listing. A file that was opened before
	// may since have been replaced.
	edition atomic.Uint64
	seed    maphash.Seed
}

// New contacts nobody. As for curl, a path that begins with /~ is in the user's
// home folder.
func New(u *url.URL, ceiling int) (*Place, error) {
	host, err := ssh.ParseHost(u)
	if err != nil {
		return nil, err
	}
	root := cmp.Or(u.Path, "/~")
	if rest, inHome := strings.CutPrefix(root+"/", "/~/"); inHome {
		root = path.Clean(rest)
	}
	return &Place{root: root, sessions: ssh.NewPool(host, ceiling, newSession), seed: maphash.MakeSeed()}, nil
}

// Close ends all connections.
func (p *Place) Close() error {
	p.sessions.Close()
	return nil
}

// List implements store.Place.
func (p *Place) List(ctx context.Context, found func(store.File) bool) error {
	s, done, err := p.sessions.Take(ctx)
	if err != nil {
		return err
	}
	defer done()
	var edition uint64
	err = store.Walk(ctx, tree{ctx, s, p.root}, func(f store.File) bool {
		if f.CAR {
			edition += maphash.String(p.seed, fmt.Sprint(f))
		}
		return found(f)
	})
	if err == nil {
		p.edition.Store(edition)
		s.closeOutdated(edition)
	}
	return err
}

// Read implements store.Place. It reports its progress to the context's trace as
// an HTTP request would, since that is what a limiter times.
func (p *Place) Read(ctx context.Context, name string, offset, length int64) (store.Body, error) {
	s, done, err := p.sessions.Take(ctx)
	if err != nil {
		return store.Body{}, err
	}
	trace := cmp.Or(httptrace.ContextClientTrace(ctx), &httptrace.ClientTrace{})
	if trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: conns.Carried{RoundTrip: p.sessions.RoundTrip()}, Reused: true})
	}
	file, size := path.Join(p.root, name), int64(-1)
	if length <= 0 {
		info, err := tree{ctx, s, p.root}.Stat(name)
		if err != nil || length == 0 {
			done()
			return store.Body{ReadCloser: http.NoBody}, err
		}
		size, length = info.Size(), info.Size()
	}
	h := s.open(file, p.edition.Load(), size < 0) // a CAR is read again and again
	body := newBody(ctx, h, offset, length, done)
	if err := body.await(); err != nil {
		body.Close()
		return store.Body{}, err
	}
	if trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return store.Body{ReadCloser: body, Size: size}, nil
}

// A tree is a store.Tree for as long as its context lasts.
type tree struct {
	ctx     context.Context
	session *session
	root    string
}

func (t tree) Stat(name string) (fs.FileInfo, error) {
	return start(t.session, func() (fs.FileInfo, error) { return t.session.client.Stat(path.Join(t.root, name)) }).await(t.ctx)
}

func (t tree) ReadDir(name string) (entries []fs.DirEntry, err error) {
	infos, err := start(t.session, func() ([]fs.FileInfo, error) {
		return t.session.client.ReadDirContext(t.ctx, path.Join(t.root, name))
	}).await(t.ctx)
	for _, info := range infos {
		entries = append(entries, fs.FileInfoToDirEntry(info))
	}
	return entries, err
}
