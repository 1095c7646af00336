package testbed

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ipfs/go-cid"
)

// A Fault is a way in which an Origin mishandles one request.
type Fault int

// The faults. The last three affect only CARs.
const (
	None        Fault = iota
	Fail              // 500, after the service time
	Hang              // no answer until the client leaves
	HangMidBody       // half of the middle block, then nothing
	Drip              // the right body, a byte every 100 ms
	Reset             // half of the middle block, then a TCP reset
	WrongBytes        // one bit of the middle block is flipped
	HTML              // a web page under a 200
	Endless           // the right body, then for ever zeros or, in a CAR, valid blocks
	Gzip              // the right body, with Content-Encoding: gzip
	Pause             // 429 with Retry-After
	Truncate          // a clean end before the middle block
	Reorder           // the blocks in reverse, declared as order=unk
	Pad               // a valid block that nobody asked for before each one
)

const (
	forever      = time.Duration(math.MaxInt64)
	dripInterval = 100 * time.Millisecond
)

// failOutright acts out the faults that need no content.
func (x *exchange) failOutright() bool {
	switch x.fault {
	case Fail:
		x.work()
		x.status(http.StatusInternalServerError)
	case Hang:
		x.sleep(forever)
	case HTML:
		x.w.Header().Set("Content-Type", "text/html")
		x.write([]byte("<!doctype html><title>Sign in</title><p>Sign in to continue."))
	case Pause:
		x.origin.count(func(s *Stats) { s.Refused++ })
		x.w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(x.options.RetryAfter.Seconds())))))
		x.status(http.StatusTooManyRequests)
	default:
		return false
	}
	return true
}

// send writes a body: one bare block, or a CAR with the given header.
func (x *exchange) send(header []byte, sections []section) {
	write, finish := x.encoder()
	write(header)
	for i, s := range sections {
		middle := i == len(sections)/2
		if x.CAR {
			if x.fault == Truncate && middle {
				return
			}
			if x.fault == Pad {
				write(padding(i))
			}
		}
		if middle {
			s.data = x.spoil(s.data)
		}
		if x.CAR {
			write(s.prefix())
		}
		if middle && (x.fault == HangMidBody || x.fault == Reset) {
			write(s.data[:len(s.data)/2])
			x.breakOff()
		}
		x.origin.countBlock(s)
		write(s.data)
	}
	finish()
}

// encoder returns how to write the parts of a body, and how to end it.
func (x *exchange) encoder() (write func([]byte), finish func()) {
	switch x.fault {
	case Gzip:
		x.w.Header().Set("Content-Encoding", "gzip")
		zip, _ := gzip.NewWriterLevel(x.w, gzip.BestSpeed)
		return func(p []byte) { _, _ = zip.Write(p) }, func() { _ = zip.Close() }
	case Drip:
		return x.drip, func() {}
	case Endless:
		return x.write, x.flood
	}
	return x.write, func() {}
}

func (x *exchange) drip(p []byte) {
	for one := range slices.Chunk(p, 1) {
		x.write(one)
		_ = http.NewResponseController(x.w).Flush()
		x.sleep(dripInterval)
	}
}

func (x *exchange) flood() {
	zeros := make([]byte, 32<<10)
	for i := 0; ; i++ {
		if x.CAR {
			x.write(padding(i))
		} else {
			x.write(zeros)
		}
	}
}

func (x *exchange) spoil(data []byte) []byte {
	if x.fault != WrongBytes {
		return data
	}
	if len(data) == 0 {
		return []byte{1}
	}
	data = bytes.Clone(data)
	data[len(data)/2] ^= 1
	return data
}

// breakOff does not return.
func (x *exchange) breakOff() {
	control := http.NewResponseController(x.w)
	_ = control.Flush()
	if x.fault == HangMidBody {
		x.sleep(forever)
	}
	x.leave()
	if conn, _, err := control.Hijack(); err == nil {
		reset(conn)
	}
	panic(http.ErrAbortHandler)
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// padding returns the i-th of a series of valid CAR sections of 4 KiB.
func padding(i int) []byte {
	data := make([]byte, 4<<10)
	binary.PutUvarint(data, uint64(i)+1)
	return append(section{NewContent().Put(cid.Raw, data), data}.prefix(), data...)
}
