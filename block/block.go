// Package block holds the one type that Sluice trusts: bytes that have been
// checked against their hash. It also names the errors that all layers share.
package block

import (
	"crypto/sha256"
	"fmt"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

// MaxSize is the size of the largest block, in bytes.
const MaxSize = 2 << 20

const (
	maxInline = 128 // bytes that a CID may carry in place of a hash
	minDigest = 20  // a shorter digest can be forged
	maxDigest = 128
)

// A Block is verified content. Every Block but the zero one came from New.
type Block struct {
	key  string
	data []byte
}

// New checks data against the hash in c. The Block keeps data, which must not
// change afterwards. The error wraps ErrMismatch or ErrUnsafe.
func New(c cid.Cid, data []byte) (Block, error) {
	if err := Check(c); err != nil {
		return Block{}, err
	}
	if len(data) > MaxSize {
		return Block{}, fmt.Errorf("%w: more than %d bytes for %s", ErrMismatch, MaxSize, c)
	}
	key := Key(c)
	if !matches(key, data) {
		return Block{}, fmt.Errorf("%w for %s", ErrMismatch, c)
	}
	return Block{key: key, data: data}, nil
}

// Inline returns the block that c carries within itself, if it does.
func Inline(c cid.Cid) (Block, bool) {
	key := Key(c)
	code, digest := split(key)
	if key == "" || code != multihash.IDENTITY || len(digest) > maxInline {
		return Block{}, false
	}
	return Block{key: key, data: []byte(digest)}, true
}

// Data returns the block's bytes. They are shared and must not be changed.
func (b Block) Data() []byte { return b.data }

// Key returns the block's multihash, as the function Key does for its CIDs.
func (b Block) Key() string { return b.key }

// Key returns the multihash in c, in binary. CIDs that differ only in version
// or codec name one block and have one key.
func Key(c cid.Cid) string {
	key := c.KeyString()
	if !c.Defined() || c.Version() == 0 {
		return key
	}
	_, key = varint(key) // version
	_, key = varint(key) // codec
	return key
}

// Check reports whether content can be verified against c: its hash must be
// one that Kubo accepts too, with a digest of 20 to 128 bytes, or inline content
// of at most 128 bytes. The error wraps ErrUnsafe.
func Check(c cid.Cid) error {
	if !c.Defined() {
		return fmt.Errorf("%w: it is empty", ErrUnsafe)
	}
	code, digest := split(Key(c))
	if code == multihash.IDENTITY {
		if len(digest) > maxInline {
			return fmt.Errorf("%w: it holds %d bytes inline, and the limit is %d", ErrUnsafe, len(digest), maxInline)
		}
		return nil
	}
	longest := longestDigest(code)
	if longest == 0 {
		return fmt.Errorf("%w: hash 0x%x is not supported", ErrUnsafe, code)
	}
	if len(digest) < minDigest || len(digest) > longest {
		return fmt.Errorf("%w: a digest of %d bytes is too short or too long for its hash", ErrUnsafe, len(digest))
	}
	return nil
}

// longestDigest returns the bytes that a hash gives, or 0 if it is not accepted.
func longestDigest(code uint64) int {
	switch code {
	case multihash.SHA1: // for Git's objects
		return 20
	case multihash.SHA3_224:
		return 28
	case multihash.SHA2_256, multihash.DBL_SHA2_256, multihash.SHA3_256, multihash.KECCAK_256, multihash.BLAKE2S_MAX:
		return 32
	case multihash.SHA3_384:
		return 48
	case multihash.SHA2_512, multihash.SHA3_512, multihash.KECCAK_512, multihash.SHAKE_256:
		return 64
	case multihash.BLAKE3:
		return maxDigest
	}
	if code >= multihash.BLAKE2B_MIN && code <= multihash.BLAKE2B_MAX {
		return int(code-multihash.BLAKE2B_MIN) + 1
	}
	return 0
}

func matches(key string, data []byte) bool {
	code, digest := split(key)
	switch code {
	case multihash.IDENTITY:
		return digest == string(data)
	case multihash.SHA2_256: // nearly every block: no allocation
		sum := sha256.Sum256(data)
		return digest == string(sum[:len(digest)])
	}
	sum, err := multihash.Sum(data, code, len(digest))
	return err == nil && key == string(sum)
}

// split takes apart a multihash that go-cid has already validated.
func split(key string) (code uint64, digest string) {
	code, key = varint(key)
	_, digest = varint(key)
	return code, digest
}

func varint(s string) (value uint64, rest string) {
	for i := range len(s) {
		value |= uint64(s[i]&0x7f) << (7 * i)
		if s[i] < 0x80 {
			return value, s[i+1:]
		}
	}
	return 0, ""
}
