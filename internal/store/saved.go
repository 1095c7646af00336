package store

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

// savedEntry is the size of an entry on disk: digest, offset and size, big-endian.
// A file has nothing else but a CRC-32 of them at its end.
const savedEntry = 8 + 8 + 4

// savedIndexes is a folder with the index of each CAR of one store, so that a
// restart need not download them again. The empty one keeps nothing.
type savedIndexes string

func (s savedIndexes) path(f File) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", f.Name, f.Version, f.Size))
	return filepath.Join(string(s), fmt.Sprintf("%x.index", sum[:16]))
}

// load reports whether it has filled found.
func (s savedIndexes) load(f File, found *entryList) bool {
	if s == "" {
		return false
	}
	file, err := os.Open(s.path(f))
	if err != nil {
		return false
	}
	defer file.Close()
	r, sum := bufio.NewReader(file), uint32(0)
	var record [savedEntry]byte
	for err == nil {
		var n int
		if n, err = io.ReadFull(r, record[:]); n == 4 && binary.BigEndian.Uint32(record[:]) == sum {
			return true
		} else if err == nil {
			sum = crc32.Update(sum, crc32.IEEETable, record[:])
			err = found.add(binary.BigEndian.Uint64(record[:]),
				int64(binary.BigEndian.Uint64(record[8:])), int64(binary.BigEndian.Uint32(record[16:])))
		}
	}
	found.clear()
	return false
}

func (s savedIndexes) save(f File, entries []entry) error {
	if s == "" {
		return nil
	}
	if err := os.MkdirAll(string(s), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(s), "*.index")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	w, sum := bufio.NewWriter(file), uint32(0)
	record := make([]byte, savedEntry)
	for _, e := range entries {
		binary.BigEndian.PutUint64(record, e.digest)
		binary.BigEndian.PutUint64(record[8:], uint64(e.offset))
		binary.BigEndian.PutUint32(record[16:], e.size)
		sum = crc32.Update(sum, crc32.IEEETable, record)
		_, _ = w.Write(record) // Flush reports it
	}
	_, _ = w.Write(binary.BigEndian.AppendUint32(nil, sum))
	if err := errors.Join(w.Flush(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), s.path(f))
}

// keepOnly deletes the indexes of all other files and versions. One that it
// takes from under a save costs a scan after the next restart, no more.
func (s savedIndexes) keepOnly(files map[string]File) {
	if s == "" {
		return
	}
	kept := map[string]bool{}
	for _, f := range files {
		kept[s.path(f)] = true
	}
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		if path := filepath.Join(string(s), entry.Name()); !kept[path] && filepath.Ext(path) == ".index" {
			_ = os.Remove(path)
		}
	}
}
