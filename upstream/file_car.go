package upstream

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ipfs/go-cid"
	car "github.com/ipld/go-car/v2"

	"github.com/sluice-gateway/sluice/block"
)

// carWindow is how much is read at a time while indexing: little beside a large
// block, which is skipped, and room enough for any CID that can be served.
const carWindow = 8 << 10

// A carIndex finds blocks in CAR files. It is built by a scan, since a CARv2's
// own index may be absent or wrong. Its map holds hashes of keys and no
// pointers, which keeps millions of blocks small and cheap to collect.
type carIndex struct {
	paths  []string
	seeds  [2]maphash.Seed
	blocks map[[2]uint64]carPlace
}

type carPlace struct {
	offset     int64
	size, file uint32
}

// carFilesIn lists the *.car files below dir, leaving out all that is hidden.
func carFilesIn(dir string) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", dir, err)
		case entry.IsDir() && (hidden || entry.Name() == "lost+found"):
			return fs.SkipDir
		case !entry.IsDir() && !hidden && strings.EqualFold(filepath.Ext(name), ".car"):
			paths = append(paths, filepath.Join(dir, name))
		}
		return nil
	})
	return paths, err
}

func carIndexOf(paths []string) (*carIndex, error) {
	x := &carIndex{
		paths:  paths,
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		blocks: map[[2]uint64]carPlace{},
	}
	for i := range paths {
		if err := x.addFile(i); err != nil {
			return nil, err
		}
	}
	return x, nil
}

func (x *carIndex) id(key string) [2]uint64 {
	return [2]uint64{maphash.String(x.seeds[0], key), maphash.String(x.seeds[1], key)}
}

func (x *carIndex) locate(key string) (fileExtent, error) {
	place, ok := x.blocks[x.id(key)]
	if !ok {
		return fileExtent{}, block.ErrNotFound
	}
	return fileExtent{path: x.paths[place.file], offset: place.offset, size: int64(place.size)}, nil
}

func (x *carIndex) check() error {
	for _, path := range x.paths {
		if err := canOpen(path); err != nil {
			return err
		}
	}
	return nil
}

func (x *carIndex) addFile(i int) error {
	path := x.paths[i]
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() { // opening a pipe would hang
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	err = carScan(file, info.Size(), func(c cid.Cid, offset, size int64) {
		x.blocks[x.id(block.Key(c))] = carPlace{offset: offset, size: uint32(min(size, block.MaxSize+1)), file: uint32(i)}
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// carPayload returns where the CARv1 lies in a file of either version.
func carPayload(file io.ReaderAt, size int64) (start, end int64, err error) {
	r, err := car.NewReader(file)
	if err != nil {
		return 0, 0, fmt.Errorf("not a CAR file of version 1 or 2 (%.100q)", err.Error())
	}
	if r.Version == 1 {
		return 0, size, nil
	}
	if h := r.Header; h.DataOffset > uint64(size) || h.DataSize > uint64(size)-h.DataOffset {
		return 0, 0, errors.New("the CAR is truncated: it is shorter than its header says")
	}
	return int64(r.Header.DataOffset), int64(r.Header.DataOffset + r.Header.DataSize), nil
}

// carScan reports where each block of a CAR lies, without reading the large ones.
func carScan(file io.ReaderAt, size int64, found func(c cid.Cid, offset, size int64)) error {
	start, end, err := carPayload(file, size)
	if err != nil {
		return err
	}
	r := bufio.NewReaderSize(io.NewSectionReader(file, start, end-start), carWindow)
	for at := start; at < end; {
		head, err := r.Peek(int(min(end-at, carWindow/8)))
		if err != nil {
			return err
		}
		length, n := binary.Uvarint(head)
		if n <= 0 || length > uint64(end-at)-uint64(n) {
			return fmt.Errorf("the CAR is truncated or damaged: the section at byte %d runs past its end", at)
		}
		if length == 0 {
			return nil // padding follows
		}
		next := at + int64(n) + int64(length)
		if at > start { // the first section is the header
			cidSize, c, err := cid.CidFromBytes(head[n:min(int64(len(head)), next-at)])
			if err != nil { // it may be an inline CID that is longer than head
				cidSize, c, err = cid.CidFromReader(io.NewSectionReader(file, at+int64(n), int64(length)))
			}
			if err != nil {
				return fmt.Errorf("the CAR is damaged: the section at byte %d does not start with a CID", at)
			}
			found(c, at+int64(n+cidSize), int64(length)-int64(cidSize))
		}
		if next-at <= int64(r.Buffered()) {
			_, _ = r.Discard(int(next - at)) // cannot fail within the buffer
		} else {
			r.Reset(io.NewSectionReader(file, next, end-next))
		}
		at = next
	}
	return nil
}
