package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// vouchFor is how long one file that was read shows the others to be readable.
const vouchFor = time.Second

// BlockFiles is the layout of Kubo's datastores, with a file for each block. It
// makes a request for each call, and none in the background.
type BlockFiles struct {
	place  Place
	naming Naming
	// marker is a file without which the datastore is gone, and not empty.
	marker   string
	lastRead atomic.Pointer[sighting]
}

// A sighting is a file that the place has let us read.
type sighting struct {
	name string
	at   time.Time
}

// NewBlockFiles returns the blocks in a place.
func NewBlockFiles(place Place, naming Naming) *BlockFiles {
	return &BlockFiles{place: place, naming: naming}
}

// findFlatfs returns nil unless place is a Kubo repository or its folder of
// blocks. A marker that cannot be read is left for the listing to explain.
func findFlatfs(ctx context.Context, place Place) (*BlockFiles, error) {
	for _, dir := range []string{"", "blocks"} {
		marker := path.Join(dir, flatfsMarker)
		body, err := place.Read(ctx, marker, 0, Whole)
		if err != nil {
			continue
		}
		layout, err := io.ReadAll(io.LimitReader(body, 1<<10))
		if body.Close(); err != nil {
			continue
		}
		naming, err := flatfsNaming(dir, string(layout))
		if err != nil {
			return nil, err
		}
		return &BlockFiles{place: place, naming: naming, marker: marker}, nil
	}
	return nil, nil
}

// Get is as upstream.Store's.
func (f *BlockFiles) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	if b, ok := block.Inline(c); ok {
		return b, nil
	}
	body, err := f.open(ctx, c, Whole)
	if err != nil {
		return block.Block{}, err
	}
	defer body.Close()
	b, err := readBlock(body, body.Size, c)
	return b, forClients(err)
}

// Stat is as upstream.Store's.
func (f *BlockFiles) Stat(ctx context.Context, c cid.Cid) error {
	if _, ok := block.Inline(c); ok {
		return nil
	}
	body, err := f.open(ctx, c, 0)
	if err == nil {
		body.Close()
	}
	return err
}

func (f *BlockFiles) open(ctx context.Context, c cid.Cid, length int64) (Body, error) {
	if err := block.Check(c); err != nil {
		return Body{}, err
	}
	name := f.naming.File(block.Key(c))
	body, err := f.place.Read(ctx, name, 0, length)
	switch {
	case err == nil:
		f.lastRead.Store(&sighting{name, time.Now()})
	case errors.Is(err, fs.ErrNotExist) && f.marker != "":
		if err = exists(ctx, f.place, f.marker); err == nil {
			err = block.ErrNotFound
		} else if errors.Is(err, fs.ErrNotExist) { // an unmounted disk is no miss
			err = errors.New("the folder of blocks is gone")
		}
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, ErrDenied) && f.stillReadable(ctx):
		err = block.ErrNotFound
	}
	return body, forClients(err)
}

// stillReadable tells a denial that hides a miss from one that is meant.
func (f *BlockFiles) stillReadable(ctx context.Context) bool {
	last := f.lastRead.Load()
	if last == nil || time.Since(last.at) < vouchFor {
		return last != nil
	}
	err := exists(ctx, f.place, last.name)
	if err == nil {
		f.lastRead.Store(&sighting{last.name, time.Now()})
	}
	return err == nil
}

func exists(ctx context.Context, place Place, name string) error {
	body, err := place.Read(ctx, name, 0, 0)
	if err == nil {
		body.Close()
	}
	return err
}

// readBlock reads the block c, of the given size or else to the end of r.
func readBlock(r io.Reader, size int64, c cid.Cid) (block.Block, error) {
	var data []byte
	var err error
	switch {
	case size > block.MaxSize:
		err = fmt.Errorf("%w: more than %d bytes for %s", block.ErrMismatch, block.MaxSize, c)
	case size < 0:
		data, err = io.ReadAll(io.LimitReader(r, block.MaxSize+1))
	default:
		data = make([]byte, size)
		_, err = io.ReadFull(r, data)
	}
	if err != nil {
		return block.Block{}, err
	}
	return block.New(c, data)
}
