// Package upstream gets verified blocks from the places that hold them: other
// gateways, S3 buckets and local files. A LimitedStore holds a remote one to
// what it can take, and keeps track of its health.
package upstream

import (
	"context"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// A Store is a source of blocks. Its methods may be called concurrently.
//
// An error wraps block.ErrNotFound if the store lacks the block, is or wraps a
// *block.BusyError if it asks to be left alone, and wraps block.ErrMismatch if
// it gave wrong bytes. Any other error means that the store is broken. No error
// holds a credential.
type Store interface {
	// Get returns the block that c names.
	Get(ctx context.Context, c cid.Cid) (block.Block, error)
	// Stat returns nil if the store holds the block, without transferring it.
	Stat(ctx context.Context, c cid.Cid) error
}
