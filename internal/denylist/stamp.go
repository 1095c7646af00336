package denylist

import (
	"fmt"
	"hash/crc32"
	"os"
)

// smallFile is the size up to which a file's content is part of its stamp.
// Such a file can be read and rewritten within one tick of the file system's clock.
const smallFile = 64 << 10

// A stamp tells cheaply whether a file has changed. Stamps compare with ==.
type stamp struct {
	size, modified int64
	inode          uint64
	changed        int64
	checksum       uint32
	fault          string // why the file cannot be read
	unlisted       bool   // its folder no longer has it
}

// stampOf follows symbolic links, so that pointing one elsewhere is a change.
func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{fault: err.Error()}
	}
	if !info.Mode().IsRegular() {
		return stamp{fault: fmt.Sprintf("%s is not a file", path)}
	}
	s := stamp{size: info.Size(), modified: info.ModTime().UnixNano()}
	s.inode, s.changed = identity(path)
	if s.size <= smallFile {
		content, err := os.ReadFile(path)
		if err != nil {
			return stamp{fault: err.Error()}
		}
		s.checksum = crc32.ChecksumIEEE(content)
	}
	return s
}
