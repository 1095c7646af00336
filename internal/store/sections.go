package store

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	// maxGap is how much is read and dropped between two blocks, to save a request.
	// It has room for the inner node that a CAR has between a file's leaves.
	maxGap = 64 << 10
	// maxHead is enough for a section's length and any CID that can be served.
	maxHead = 256
)

// errOtherBlock says that an entry is right, but for a block whose digest begins alike.
var errOtherBlock = errors.New("another block")

// A wanted block, and where it should be.
type wanted struct {
	cid cid.Cid
	entry
}

func (w wanted) end() int64 { return w.offset + int64(w.size) }

// HasCARs reports whether Neighbours can do more than Get.
func (s *Store) HasCARs() bool { return s.Stats().Blocks > 0 }

// Neighbours yields the first of the given blocks, and those of the others that
// lie around it in a CAR, for one request. It stops if yield reports false.
func (s *Store) Neighbours(ctx context.Context, cids []cid.Cid, yield func(block.Block) bool) error {
	if b, ok := block.Inline(cids[0]); ok {
		yield(b)
		return nil
	}
	return s.find(ctx, cids[0], search{
		inCAR: func(name string, e entry) error {
			return s.readRun(ctx, name, s.runAround(wanted{cids[0], e}, cids[1:]), yield)
		},
		inFiles: func(files *BlockFiles) error {
			b, err := files.Get(ctx, cids[0])
			if err == nil {
				yield(b)
			}
			return err
		},
	})
}

// runAround returns first and those of the others that no gap parts from it, in
// the order of their CAR.
func (s *Store) runAround(first wanted, others []cid.Cid) []wanted {
	all := []wanted{first}
	for _, c := range others {
		places := s.shelf.index.find(c)
		if i := slices.IndexFunc(places, func(e entry) bool { return e.car == first.car }); i >= 0 {
			all = append(all, wanted{c, places[i]})
		}
	}
	slices.SortStableFunc(all, func(a, b wanted) int { return cmp.Compare(a.offset, b.offset) })
	all = slices.CompactFunc(all, func(a, b wanted) bool { return a.offset == b.offset })
	joins := func(i int) bool {
		gap := all[i].offset - all[i-1].end()
		return gap >= 0 && gap <= maxGap
	}
	from := slices.Index(all, first)
	to := from + 1
	for from > 0 && joins(from) {
		from--
	}
	for to < len(all) && joins(to) {
		to++
	}
	return all[from:to]
}

// readRun reads blocks that follow one another in a CAR.
func (s *Store) readRun(ctx context.Context, name string, run []wanted, yield func(block.Block) bool) error {
	start := run[0].offset
	return s.readRange(ctx, name, start, run[len(run)-1].end()-start, func(r *rangeReader) error {
		for _, w := range run {
			if _, err := r.Discard(int(w.offset - start - r.position())); err != nil {
				return errStale
			}
			size, err := r.head(w)
			if err != nil {
				return err
			}
			b, err := readBlock(r, size, w.cid)
			if err != nil && start+r.position() != w.end() { // then it was not the whole section
				return errStale
			} else if err != nil || !yield(b) {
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
