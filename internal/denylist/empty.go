package denylist

import (
	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"

	"github.com/sluice-gateway/sluice/block"
)

// emptyBlocks are never denied. They are part of countless unrelated DAGs, and
// get onto lists that are made from all the blocks of a bad one.
var emptyBlocks = func() map[string]cid.Cid {
	blocks := map[string]cid.Cid{}
	for data, codec := range map[string]uint64{
		"":                         cid.Raw,
		"\x0a\x02\x08\x01":         cid.DagProtobuf, // a folder
		"\x0a\x04\x08\x02\x18\x00": cid.DagProtobuf, // a file
		"\xa0":                     cid.DagCBOR,
		"{}":                       cid.DagJSON,
	} {
		for code := range multihash.Codes {
			hash, err := multihash.Sum([]byte(data), code, -1)
			if c := cid.NewCidV1(codec, hash); err == nil && block.Check(c) == nil {
				blocks[block.Key(c)] = c
			}
		}
	}
	return blocks
}()

func unlessEmpty(at root, v verdict) Denial {
	if v.denies() && emptyBlocks[at.name].Defined() {
		return Allowed
	}
	return v.denial()
}

// ignored returns the empty blocks that rules name in vain.
func (r *Rules) ignored() (cids []string) {
	for key, c := range emptyBlocks {
		if at := (root{ipfsRoot, key}); max(r.matchExact(at, c.Type(), ""), r.matchPrefix(at, "")).denies() {
			cids = append(cids, c.String())
		}
	}
	return cids
}
