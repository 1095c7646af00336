//go:build !linux

package wire

import (
	"errors"
	"net/netip"
	"os"
	"os/exec"
)

var errNotLinux = errors.New("a wire needs Linux")

// Isolate fails, since only Linux can lay a wire.
func Isolate(*exec.Cmd) error { return errNotLinux }

// Enter reports false.
func Enter() (bool, error) { return false, nil }

func device(netip.Addr, Options) (*os.File, error) { return nil, errNotLinux }
