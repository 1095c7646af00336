// Package testbed stands in for the world around a gateway: content, origins
// that serve it well or badly, slow links, and outside programs.
//
// It shares no code with the gateway, so that it can check the gateway. It is
// linked into the binary for the demo, and so does not import "testing".
package testbed

import (
	"os"
	"os/exec"
)

// TB is the part of testing.TB that this package needs.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Program returns the path of an outside program. Without it the test is
// skipped, or fails when CI is set, where a skip would go unnoticed.
func Program(t TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	switch {
	case err == nil:
	case os.Getenv("CI") != "":
		t.Fatalf("CI needs %s: %v", name, err)
	default:
		t.Skipf("%s is not on PATH", name)
	}
	return path
}
