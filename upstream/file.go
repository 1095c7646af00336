package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// fileReads bounds the reads under way, and with them descriptors and threads.
const fileReads = 64

// A FileStore serves blocks from local files, and never writes to them.
type FileStore struct {
	layout fileLayout
	reads  chan struct{}
	closed atomic.Bool
}

// A fileLayout knows where in which file a block lies.
type fileLayout interface {
	// locate returns block.ErrNotFound if no file has the block.
	locate(key string) (fileExtent, error)
	// check returns why the files could not be read now.
	check() error
}

type fileExtent struct {
	path         string
	offset, size int64
}

// OpenFile opens a CAR of version 1 or 2, a folder with *.car files at any
// depth, a Kubo repository, or the flatfs folder of blocks in one. CARs are
// indexed now, and must not change afterwards. A repository may be in use.
func OpenFile(path string) (*FileStore, error) {
	layout, err := fileLayoutOf(path)
	if err != nil {
		return nil, err
	}
	return &FileStore{layout: layout, reads: make(chan struct{}, fileReads)}, nil
}

func fileLayoutOf(path string) (fileLayout, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return carIndexOf([]string{path})
	}
	for _, dir := range []string{path, filepath.Join(path, "blocks")} {
		if fileExists(filepath.Join(dir, flatfsMarker)) {
			return flatfsOpen(dir)
		}
	}
	if fileExists(filepath.Join(path, "datastore_spec")) {
		return nil, fmt.Errorf("%s is a Kubo repository with no readable flatfs folder of blocks: use its gateway as the upstream", path)
	}
	paths, err := carFilesIn(path)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s holds no *.car file, and is not a Kubo repository or its folder of blocks", path)
	}
	return carIndexOf(paths)
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func canOpen(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// Check makes sure that this process may read the files. Its error names them.
func (s *FileStore) Check(context.Context) error { return s.layout.check() }

// Get implements Store.
func (s *FileStore) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	if b, ok := block.Inline(c); ok {
		return b, nil
	}
	var data []byte
	err := s.visit(ctx, c, func(e fileExtent) (err error) {
		data, err = e.read()
		return err
	})
	if err != nil {
		return block.Block{}, err
	}
	return block.New(c, data)
}

// Stat implements Store.
func (s *FileStore) Stat(ctx context.Context, c cid.Cid) error {
	if _, ok := block.Inline(c); ok {
		return nil
	}
	return s.visit(ctx, c, func(fileExtent) error { return nil })
}

// Close makes later calls fail. No file is open between calls.
func (s *FileStore) Close() error {
	s.closed.Store(true)
	return nil
}

func (s *FileStore) visit(ctx context.Context, c cid.Cid, use func(fileExtent) error) error {
	if s.closed.Load() {
		return fs.ErrClosed
	}
	if err := block.Check(c); err != nil {
		return err
	}
	select {
	case s.reads <- struct{}{}:
		defer func() { <-s.reads }()
	case <-ctx.Done():
		return ctx.Err()
	}
	extent, err := s.layout.locate(block.Key(c))
	if err == nil {
		err = use(extent)
	}
	// Clients get to read errors, and have no business with our folders.
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("reading %s: %w", filepath.Base(failed.Path), failed.Err)
	}
	return err
}

func (e fileExtent) read() ([]byte, error) {
	if e.size > block.MaxSize {
		return nil, fmt.Errorf("%w: a block of more than %d bytes", block.ErrMismatch, block.MaxSize)
	}
	file, err := os.Open(e.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, e.size)
	if _, err := file.ReadAt(data, e.offset); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s has become shorter", filepath.Base(e.path))
	} else if err != nil {
		return nil, err
	}
	return data, nil
}
