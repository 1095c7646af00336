package store

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ipfs/go-cid"
	car "github.com/ipld/go-car/v2"
	"github.com/multiformats/go-multihash"
	"github.com/multiformats/go-varint"

	"github.com/sluice-gateway/sluice/block"
)

const (
	maxSection = block.MaxSize + 512 // a block, its CID and their length
	// scanWindow is little beside a large block, which a local scan skips.
	scanWindow = 8 << 10
)

// A flaw is an error in a file's content, which asking again will not mend.
type flaw struct{ error }

func (f flaw) Unwrap() error { return f.error }

// A scanner finds the blocks of one CAR.
type scanner struct {
	ctx   context.Context
	place Place
	file  File
	found *entryList
}

// parse gives use a range of the file. An error that is not the place's is a flaw.
func (s scanner) parse(from, to int64, use func(*cursor) error) error {
	c := &cursor{ctx: s.ctx, place: s.place, name: s.file.Name, at: from, end: to}
	defer c.Close()
	switch err := use(c); {
	case err == nil:
		return nil
	case c.failure != nil:
		return c.failure
	default:
		return flaw{err}
	}
}

// run fills s.found, from a CARv2's own index if that is wanted and makes sense.
func (s scanner) run(useOwnIndex bool) error {
	header, err := s.header()
	if err != nil {
		return err
	}
	start, end := int64(header.DataOffset), int64(header.DataOffset+header.DataSize)
	if at := int64(header.IndexOffset); useOwnIndex && at >= end && at < s.file.Size {
		err := s.parse(at, s.file.Size, func(c *cursor) error { return readOwnIndex(bufio.NewReader(c), start, end, s.found) })
		if _, flawed := errors.AsType[flaw](err); !flawed || errors.Is(err, errIndexFull) {
			return err
		}
		s.found.clear()
	}
	return s.parse(start, end, s.sections)
}

// header returns where the CARv1 lies in a file of either version.
func (s scanner) header() (header car.Header, err error) {
	size := uint64(s.file.Size)
	err = s.parse(0, min(s.file.Size, car.PragmaSize+car.HeaderSize), func(c *cursor) error {
		head, err := io.ReadAll(c)
		rest, isV2 := bytes.CutPrefix(head, car.Pragma)
		if err != nil || !isV2 {
			header.DataSize = size
			return err
		}
		if _, err := header.ReadFrom(bytes.NewReader(rest)); err != nil {
			return errors.New("the CAR is unfinished or damaged: its header is not valid")
		}
		if header.DataOffset > size || header.DataSize > size-header.DataOffset {
			return errors.New("the CAR is truncated: it is shorter than its header says")
		}
		return nil
	})
	return header, err
}

// sections reads a CARv1 from its start.
func (s scanner) sections(c *cursor) error {
	r := bufio.NewReaderSize(c, scanWindow)
	if version, err := car.ReadVersion(r); err != nil || version != 1 {
		return errors.New("not a CAR file of version 1 or 2")
	}
	position := func() int64 { return c.at - int64(r.Buffered()) }
	for at := position(); at < c.end; at = position() {
		id, rest, err := readSectionHead(r, c.end-at)
		if errors.Is(err, errPadding) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the CAR is truncated or damaged: the section at byte %d %w", at, err)
		}
		if id.Prefix().MhType != multihash.IDENTITY {
			if err := s.found.add(shortDigestOf(id), at, position()+rest-at); err != nil {
				return err
			}
		}
		buffered, _ := r.Discard(int(min(rest, int64(r.Buffered())))) // cannot fail within the buffer
		if err := c.skip(rest - int64(buffered)); err != nil {
			return err
		}
	}
	return nil
}

var errPadding = errors.New("is empty")

// readSectionHead reads up to the block in a section of at most limit bytes, and
// returns the block's CID and size.
func readSectionHead(r *bufio.Reader, limit int64) (cid.Cid, int64, error) {
	length, err := varint.ReadUvarint(r)
	switch {
	case err != nil, int64(length) > limit-int64(varint.UvarintSize(length)):
		return cid.Undef, 0, errors.New("runs past its end")
	case length == 0:
		return cid.Undef, 0, errPadding
	}
	n, c, err := cid.CidFromReader(r)
	if err != nil || uint64(n) > length {
		return cid.Undef, 0, errors.New("does not start with a CID")
	}
	return c, int64(length) - int64(n), nil
}
