package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// ErrInUse says that another process has the folder.
var ErrInUse = errors.New("in use by another gateway")

// A folder is the directory of a disk cache, locked against other processes.
type folder struct {
	path string
	lock *os.File // the directory itself, so that a read-only one can be locked
}

func openFolder(path string) (*folder, error) {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if lockedElsewhere(lock) {
		return nil, errors.Join(fmt.Errorf("%s is %w: give each its own folder", path, ErrInUse), lock.Close())
	}
	return &folder{path: path, lock: lock}, nil
}

// replaced reports whether the path has ceased to lead to the locked directory.
func (f *folder) replaced() bool {
	now, err := os.Stat(f.path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	locked, err := f.lock.Stat()
	return err != nil || !os.SameFile(locked, now)
}

// segments opens the segments in the folder, oldest first. It deletes those
// that cannot be read, whose space would otherwise never be counted or freed.
func (f *folder) segments(damaged func(error)) ([]*segment, error) {
	entries, err := f.lock.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	var numbers []uint32
	files := map[uint32]int{}
	for _, entry := range entries {
		if number, ok := parseSegmentName(entry.Name()); ok && entry.Type().IsRegular() {
			numbers = append(numbers, number)
			files[number]++
		}
	}
	slices.Sort(numbers)
	var segments []*segment
	for _, number := range slices.Compact(numbers) {
		if files[number] == 2 {
			s, err := openSegment(f.path, number)
			if err == nil {
				segments = append(segments, s)
				continue
			}
			if outOfDescriptors(err) {
				closeSegments(segments)
				return nil, err
			}
			damaged(err)
		}
		if err := removeSegment(f.path, number); err != nil {
			damaged(err)
		}
	}
	return segments, nil
}

func closeSegments(segments []*segment) {
	for _, s := range segments {
		_ = s.blocks.Close() // only ever read from
	}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func outOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// unwritable tells a disk that is full or read-only from a wrong setting.
func unwritable(err error) bool {
	return outOfSpace(err) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)
}
