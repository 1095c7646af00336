package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// gcPercent is below Go's 100 because the heap is mostly blocks. They hold no
// pointers, so collecting more often costs little and saves much memory.
const gcPercent = 50

// tuneMemory sets Go's memory limit to 90% of the container's. GOMEMLIMIT and
// GOGC, if set, are left to do what they say.
func tuneMemory(log *slog.Logger) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if limit, err := memlimit.Set(memlimit.WithProvider(memlimit.FromCgroup)); err != nil {
		log.Debug("no memory limit from a container", "error", err.Error())
	} else {
		log.Debug("memory limit", "bytes", limit)
	}
}
