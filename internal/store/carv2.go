package store

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
)

// The formats of a CARv2's index, by their multicodec.
const (
	indexSorted          = 0x0400
	multihashIndexSorted = 0x0401
)

var errOddIndex = errors.New("the CAR's own index does not fit it")

// readOwnIndex reads the index of a CARv2 whose payload lies between start and
// end. go-car's reader would allocate whatever sizes the index claims.
func readOwnIndex(r *bufio.Reader, start, end int64, found *entryList) error {
	records := func() error { return readRecords(r, start, end, found) }
	format, err := binary.ReadUvarint(r)
	switch {
	case err != nil:
	case format == indexSorted:
		err = counted(r, records)
	case format == multihashIndexSorted:
		err = counted(r, func() error {
			if _, err := r.Discard(8); err != nil { // the code of a hash function
				return err
			}
			return counted(r, records)
		})
	default:
		err = errOddIndex
	}
	if err != nil {
		return err
	}
	return measure(found.entries, start, end)
}

// counted reads a count, and calls read as often.
func counted(r *bufio.Reader, read func() error) error {
	const most = 256 // hash functions, or sizes of digest
	var n uint32
	err := binary.Read(r, binary.LittleEndian, &n)
	if n > most {
		return errOddIndex
	}
	for ; n > 0 && err == nil; n-- {
		err = read()
	}
	return err
}

// readRecords reads records of one width: each is a digest and an offset.
func readRecords(r *bufio.Reader, start, end int64, found *entryList) error {
	var head struct {
		Width uint32
		Bytes uint64
	}
	if err := binary.Read(r, binary.LittleEndian, &head); err != nil {
		return err
	}
	// A section is longer than its digest, so there is no room for more of them.
	width := uint64(head.Width)
	if width < 8 || width > uint64(r.Size()) || head.Bytes%width != 0 || head.Bytes/width > uint64(end-start)/(width-7) {
		return errOddIndex
	}
	for range head.Bytes / width {
		record, err := r.Peek(int(width))
		if err != nil {
			return err
		}
		digest, offset := record[:width-8], binary.LittleEndian.Uint64(record[width-8:])
		if offset >= uint64(end-start) {
			return errOddIndex
		}
		if err := found.add(shortDigest(digest), start+int64(offset), 0); err != nil {
			return err
		}
		_, _ = r.Discard(len(record)) // cannot fail within the buffer
	}
	return nil
}

// measure gives each entry the size that the next leaves it. A gap that no
// section could fill shows that the index has left blocks out.
func measure(entries []entry, start, end int64) error {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.offset, b.offset) })
	for i, e := range slices.Backward(entries) {
		if size := end - e.offset; size == 0 || size > maxSection {
			return errOddIndex
		}
		entries[i].size, end = uint32(end-e.offset), e.offset
	}
	if len(entries) == 0 || end-start > maxSection {
		return errOddIndex
	}
	return nil
}
