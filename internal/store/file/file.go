// Package file is the place that a file:// URL names. It never writes.
package file

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-gateway/sluice/internal/store"
)

// MaxReads bounds the reads under way, and with them descriptors and threads.
const MaxReads = 64

// Open returns the store for a CAR, a folder of them, a Kubo repository or its
// folder of blocks, once the CARs that are there now have been indexed. A bad
// file is an error only where path names nothing else.
func Open(path string, opts store.Options) (*store.Store, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	opts.Local, opts.IndexDir = true, ""
	s := store.New(&place{root: path, reads: make(chan struct{}, MaxReads)}, opts)
	if err = s.Await(context.Background()); err == nil && !info.IsDir() {
		err = s.Fault()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// A place has no file open between calls.
type place struct {
	root  string
	reads chan struct{}
}

func (p *place) path(name string) string { return filepath.Join(p.root, name) }

func (p *place) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(p.path(name)) }
func (p *place) Stat(name string) (fs.FileInfo, error)      { return os.Stat(p.path(name)) }
func (p *place) Close() error                               { return nil }

func (p *place) List(ctx context.Context, found func(store.File) bool) error {
	return store.Walk(ctx, p, found)
}

func (p *place) Read(ctx context.Context, name string, offset, length int64) (store.Body, error) {
	select {
	case p.reads <- struct{}{}:
	case <-ctx.Done():
		return store.Body{}, ctx.Err()
	}
	b := &body{release: sync.OnceFunc(func() { <-p.reads })}
	var err error
	if b.file, err = os.Open(p.path(name)); err != nil {
		b.release()
		return store.Body{}, err
	}
	size := int64(-1)
	if length == store.Whole {
		info, err := b.file.Stat()
		if err != nil {
			b.Close()
			return store.Body{}, err
		}
		length, size = info.Size(), info.Size()
	}
	b.SectionReader = io.NewSectionReader(b.file, offset, length)
	return store.Body{ReadCloser: b, Size: size}, nil
}

type body struct {
	*io.SectionReader
	file    *os.File
	release func()
}

func (b *body) Close() error {
	defer b.release()
	return b.file.Close()
}
