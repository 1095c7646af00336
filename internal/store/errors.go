package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/web"
)

// ErrPending is the answer for a block that may be in a CAR that has no index
// yet. It is a miss to the limiter and to the choice of upstreams, so the other
// CARs are served at full speed, and a refusal to the client, who should come back.
var ErrPending error = pending{}

// Indexing is the reason of that refusal.
const Indexing = "indexing"

type pending struct{}

func (pending) Error() string { return "not found so far: a CAR is still being indexed" }

func (pending) Unwrap() []error {
	return []error{block.ErrNotFound, &block.BusyError{Reason: Indexing}}
}

// errStale says that a CAR is not as its index has it.
var errStale = fmt.Errorf("%w: a CAR does not match its index", block.ErrMismatch)

// forClients strips an error of folders and addresses, since clients get to read it.
func forClients(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("reading %s: %w", filepath.Base(failed.Path), web.WithoutAddresses(failed.Err))
	}
	return web.WithoutAddresses(err)
}
