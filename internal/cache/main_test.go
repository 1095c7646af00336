package cache

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
	"go.uber.org/goleak"

	"github.com/sluice-gateway/sluice/block"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(writerDirVariable); dir != "" {
		writeUntilKilled(dir)
	}
	goleak.VerifyTestMain(m)
}

func blockOf(data []byte) block.Block {
	hash, err := multihash.Sum(data, multihash.SHA2_256, -1)
	if err != nil {
		panic(err)
	}
	b, err := block.New(cid.NewCidV1(cid.Raw, hash), data)
	if err != nil {
		panic(err)
	}
	return b
}

// blocks returns the blocks numbered from first on, each of at least 8 bytes.
func blocks(first, count, size int) []block.Block {
	made := make([]block.Block, count)
	for i := range made {
		data := make([]byte, size)
		binary.BigEndian.PutUint64(data, uint64(first+i))
		made[i] = blockOf(data)
	}
	return made
}

func cidOf(b block.Block) cid.Cid { return cid.NewCidV1(cid.Raw, []byte(b.Key())) }
