package store

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// maxHead is enough for a section's length and any CID that can be served.
const maxHead = 256

// errOtherBlock says that an entry is right, but for a block whose digest begins alike.
var errOtherBlock = errors.New("another block")

// A wanted block, and where it should be.
type wanted struct {
	cid cid.Cid
	entry
}

func (w wanted) end() int64 { return w.offset + int64(w.size) }

// readRun reads the blocks of a run. It passes over one that only comes along and is
// bad, which is then asked for by itself.
func (s *Store) readRun(ctx context.Context, name string, run run, yield func(block.Block) bool) error {
	return s.readRange(ctx, name, run.start, run.end-run.start, func(r *rangeReader) error {
		for _, w := range run.inOrder() {
			b, err := r.block(w, run.start)
			switch {
			case err == nil:
				if !yield(b) {
					return nil
				}
			case w == run.blocks[0], r.source.failure != nil:
				return err
			}
		}
		_, _ = io.Copy(io.Discard, r) // a body that is read to its end keeps its connection
		return nil
	})
}

// readHead makes sure that a block is where it should be.
func (s *Store) readHead(ctx context.Context, name string, w wanted) error {
	return s.readRange(ctx, name, w.offset, min(int64(w.size), maxHead), func(r *rangeReader) error {
		_, err := r.head(w)
		return err
	})
}

// readRange returns the place's error if there was one, and else that of use.
func (s *Store) readRange(ctx context.Context, name string, offset, length int64, use func(*rangeReader) error) error {
	body, err := s.place.Read(ctx, name, offset, length)
	if err != nil {
		return err
	}
	defer body.Close()
	r := &rangeReader{source: countingReader{r: io.LimitReader(body, length)}}
	r.Reader = bufio.NewReaderSize(&r.source, maxHead)
	if err = use(r); err != nil && r.source.failure != nil {
		return r.source.failure
	}
	return err
}

// A rangeReader reads sections from a range of a CAR.
type rangeReader struct {
	*bufio.Reader
	source countingReader
}

func (r *rangeReader) position() int64 { return r.source.n - int64(r.Buffered()) }

// block reads on to the end of w's block, in a range that begins at start.
func (r *rangeReader) block(w wanted, start int64) (block.Block, error) {
	if _, err := r.Discard(int(w.offset - start - r.position())); err != nil {
		return block.Block{}, errStale
	}
	size, err := r.head(w)
	if err != nil {
		return block.Block{}, err
	}
	b, err := readBlock(r, size, w.cid)
	if err != nil && start+r.position() != w.end() { // then it was not the whole section
		err = errStale
	}
	return b, err
}

// head reads up to w's block, and returns its size.
func (r *rangeReader) head(w wanted) (int64, error) {
	limit := int64(w.size)
	if limit > maxSection { // the index has no room for its true size
		limit = 1 << 62
	}
	c, size, err := readSectionHead(r.Reader, limit)
	switch {
	case err != nil, shortDigestOf(c) != w.digest:
		return 0, errStale
	case block.Key(c) != block.Key(w.cid):
		return 0, errOtherBlock
	}
	return size, nil
}

type countingReader struct {
	r       io.Reader
	n       int64
	failure error
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	if c.n += int64(n); err != nil && !errors.Is(err, io.EOF) {
		c.failure = err
	}
	return n, err
}
