package sftp

import (
	"context"
	"errors"
	"io"
	"sync"
)

const (
	packetSize = 32 << 10 // the most that every server sends at once
	// maxAhead packets are asked for at a time, which is twice a channel's window.
	maxAhead = 128
)

type packet [packetSize]byte

var packets = sync.Pool{New: func() any { return new(packet) }}

// A body reads a range in packets, and asks for them without waiting, so that a
// range costs one round trip and its blocks can be used as they arrive.
type body struct {
	ctx       context.Context
	handle    *handle
	done      func()
	next, end int64           // what has not been asked for
	ahead     []*call[[]byte] // each gives the start of a packet
	current   []byte
	taken     int // bytes of current
	err       error
}

func newBody(ctx context.Context, h *handle, offset, length int64, done func()) *body {
	return &body{ctx: ctx, handle: h, done: done, next: offset, end: offset + length}
}

// await waits until there is something to read, or nothing more.
func (b *body) await() error {
	for b.err == nil && b.taken == len(b.current) && (len(b.ahead) > 0 || b.next < b.end) {
		b.recycle()
		if b.err = b.askAhead(); b.err != nil {
			break
		}
		b.current, b.err = b.ahead[0].await(b.ctx)
		if b.ahead = b.ahead[1:]; len(b.current) < packetSize {
			b.ahead, b.next = nil, b.end // the file or the range has ended
		}
	}
	return b.err
}

func (b *body) askAhead() error {
	file, err := b.handle.file.await(b.ctx)
	for ; err == nil && len(b.ahead) < maxAhead && b.next < b.end; b.next += packetSize {
		offset, data := b.next, packets.Get().(*packet)[:min(packetSize, b.end-b.next)]
		b.ahead = append(b.ahead, start(b.handle.session, func() ([]byte, error) {
			n, err := file.ReadAt(data, offset)
			if err == io.EOF { //nolint:errorlint // one that is wrapped is the connection's
				err = nil
			}
			return data[:n], err
		}))
	}
	return err
}

func (b *body) recycle() {
	if b.current != nil {
		packets.Put((*packet)(b.current[:packetSize]))
		b.current, b.taken = nil, 0
	}
}

func (b *body) Read(p []byte) (int, error) {
	if err := b.await(); err != nil {
		return 0, err
	}
	if b.taken == len(b.current) {
		return 0, io.EOF
	}
	n := copy(p, b.current[b.taken:])
	b.taken += n
	return n, nil
}

func (b *body) Close() error {
	if !errors.Is(b.err, io.ErrClosedPipe) {
		b.recycle()
		b.handle.release(b.err != nil && b.ctx.Err() == nil)
		b.done()
		b.err = io.ErrClosedPipe
	}
	return nil
}
