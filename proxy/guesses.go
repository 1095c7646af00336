package proxy

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/ipfs/go-cid"
)

const maxGuesses = 1 << 16

// guesses remembers the media types that were read from files' bytes. To try all
// signatures, and to parse what may be JSON or CSV, is the dearest step of a small
// cached answer. A file has one slot, and takes it from whichever was there.
type guesses [maxGuesses]atomic.Pointer[guess]

type guess struct {
	file      cid.Cid
	mediaType string
}

var guessSeed = maphash.MakeSeed()

// of returns the type of a file that has no name. Start must be all that counts of it.
func (g *guesses) of(file cid.Cid, start []byte, size int64) string {
	slot := &g[maphash.String(guessSeed, file.KeyString())%maxGuesses]
	known := slot.Load()
	if known == nil || known.file != file {
		known = &guess{file, fileType("", start, size)}
		slot.Store(known)
	}
	return known.mediaType
}
