//go:build !unix

package cache

import "os"

// lockedElsewhere cannot tell on a system without flock.
func lockedElsewhere(*os.File) bool { return false }
