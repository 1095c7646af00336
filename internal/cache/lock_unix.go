//go:build unix

package cache

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockedElsewhere takes the lock on dir, which lasts until dir is closed or the
// process dies. A file system without locks is used without one.
func lockedElsewhere(dir *os.File) bool {
	return errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}
