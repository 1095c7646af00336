package upstream

import (
	"context"
	"iter"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

// Abilities are what a Store can do beyond Get and Stat. Any may be nil.
//
// A Store declares them with a method Abilities() Abilities. One that wraps
// another keeps them with a method Unwrap() Store, as errors do.
type Abilities struct {
	// MaySearch reports whether a request may make the store look for a block
	// elsewhere, which can take half a minute. See HeldOnly.
	MaySearch func(heldOnly bool) bool
	// Stream is as Slot.Stream. OffersCARs, which comes with it, reports whether
	// it is worth calling now.
	Stream     func(ctx context.Context, want CAR, yield func(block.Block) bool) error
	OffersCARs func() bool
	// Neighbours and GetMany are as the Slot's, for a store that knows where its
	// blocks lie. The request is to bring at most span bytes.
	Neighbours func(first cid.Cid, others iter.Seq[cid.Cid], span int64) (cids []cid.Cid, size int64)
	GetMany    func(ctx context.Context, cids []cid.Cid, yield func(block.Block) bool) error
	// Record is as Slot.Record.
	Record func(ctx context.Context, name string) ([]byte, error)
}

// AbilitiesOf returns what a store declares, or else the store that it wraps.
func AbilitiesOf(store Store) Abilities {
	switch s := store.(type) {
	case interface{ Abilities() Abilities }:
		return s.Abilities()
	case interface{ Unwrap() Store }:
		return AbilitiesOf(s.Unwrap())
	}
	return Abilities{}
}

type heldOnlyKey struct{}

// HeldOnly reports whether the request that ctx belongs to is only for what a
// store holds. One that would have to search then answers ErrNotHeld.
func HeldOnly(ctx context.Context) bool { return ctx.Value(heldOnlyKey{}) != nil }

func withHeldOnly(ctx context.Context) context.Context {
	return context.WithValue(ctx, heldOnlyKey{}, heldOnlyKey{})
}
