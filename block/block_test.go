package block_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/ipfs/boxo/verifcid"
	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"

	"github.com/sluice-gateway/sluice/block"
)

func sum(t testing.TB, data []byte, code uint64, length int) cid.Cid {
	t.Helper()
	hash, err := multihash.Sum(data, code, length)
	if err != nil {
		t.Fatal(err)
	}
	return cid.NewCidV1(cid.Raw, hash)
}

func TestEveryHashThatKuboAcceptsIsChecked(t *testing.T) {
	data := []byte("some content")
	for code := range multihash.Codes {
		hash, err := multihash.Sum(data, code, -1)
		if err != nil {
			continue // nor can Kubo compute it
		}
		c := cid.NewCidV1(cid.Raw, hash)
		if verifcid.ValidateCid(verifcid.DefaultAllowlist, c) != nil {
			if err := block.Check(c); !errors.Is(err, block.ErrUnsafe) {
				t.Errorf("hash %#x, which Kubo refuses, gave %v", code, err)
			}
			continue
		}
		if b, err := block.New(c, data); err != nil || !bytes.Equal(b.Data(), data) {
			t.Errorf("hash %#x: the right bytes gave %v", code, err)
		}
		if _, err := block.New(c, []byte("some Content")); !errors.Is(err, block.ErrMismatch) {
			t.Errorf("hash %#x: wrong bytes gave %v", code, err)
		}
	}
}

func TestUnsafeCIDsAreRefusedEvenWithTheRightBytes(t *testing.T) {
	data := make([]byte, 129)
	overlong, _ := multihash.Encode(make([]byte, 40), multihash.SHA2_256)
	for name, c := range map[string]cid.Cid{
		"md5":             sum(t, data, multihash.MD5, -1),
		"truncated":       sum(t, data, multihash.SHA2_256, 8),
		"large inline":    sum(t, data, multihash.IDENTITY, -1),
		"overlong digest": cid.NewCidV1(cid.Raw, overlong),
		"undefined":       cid.Undef,
	} {
		if _, err := block.New(c, data); !errors.Is(err, block.ErrUnsafe) {
			t.Errorf("%s: got %v", name, err)
		}
		if _, ok := block.Inline(c); ok {
			t.Errorf("%s: taken for an inline block", name)
		}
	}
}

func TestOversizedBlockIsRefused(t *testing.T) {
	data := make([]byte, block.MaxSize+1)
	if _, err := block.New(sum(t, data, multihash.SHA2_256, -1), data); !errors.Is(err, block.ErrMismatch) {
		t.Fatalf("got %v", err)
	}
}

func FuzzKeyIsTheMultihash(f *testing.F) {
	c := sum(f, nil, multihash.SHA2_256, -1)
	f.Add(c.Bytes())
	f.Add(cid.NewCidV0(c.Hash()).Bytes())
	f.Add(cid.NewCidV1(cid.DagJSON, c.Hash()).Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		c, err := cid.Cast(raw)
		if err != nil {
			return
		}
		if block.Key(c) != string(c.Hash()) {
			t.Fatalf("key %x, multihash %x", block.Key(c), c.Hash())
		}
		if b, err := block.New(c, raw); err == nil {
			t.Fatalf("%s verified as its own content %x", c, b.Data())
		}
	})
}
