package server

import (
	"io"
	"sync"
	"syscall"
	"time"
)

// A client that has left and one that has only closed its sending half look the
// same until they are sent something, which the first answers with a reset.
// Every response begins with the same few bytes, so those can be sent ahead to
// find out. Once it has begun, its own next bytes do that; if there are none
// to send, the client is taken to have left, as nginx takes it from the start.

const (
	opening = "HTTP/1."
	// probeInterval spaces the bytes of the opening. More than one is sent, since
	// a TCP proxy in between needs some to learn of the reset and pass it on.
	probeInterval = 500 * time.Millisecond
)

// An answer is how far net/http has come with a response.
type answer struct {
	mu      sync.Mutex
	owed    bool // a request is being served
	ahead   int  // bytes of the opening that have been sent
	begun   bool
	ended   bool // the client's input has
	tested  bool // bytes went out after that, so a client that left sends a reset
	writing bool
}

func (a *answer) reset(owed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owed, a.ahead, a.begun, a.ended, a.tested = owed, 0, false, false, false
}

// startWrite returns how many bytes of this write have been sent already.
func (c *conn) startWrite() (sent int) {
	a := &c.answer
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.begun && !a.ended { // a cached start can be quicker than the reader
		_, a.ended = c.peek()
	}
	sent, a.ahead = a.ahead, 0
	a.begun, a.writing, a.tested = true, true, a.ended
	return sent
}

func (c *conn) endWrite() {
	a := &c.answer
	a.mu.Lock()
	defer a.mu.Unlock()
	a.writing = false
}

// afterInput returns the error for a read that has met the end of the input.
// net/http cancels the request at any error, so while a response is owed, this
// waits until the client is known to have left, or the read deadline comes.
func (c *conn) afterInput() error {
	a := &c.answer
	a.mu.Lock()
	if !a.owed {
		a.mu.Unlock()
		return io.EOF
	}
	a.ended = true
	c.sendAhead()
	a.mu.Unlock()

	done := make(chan struct{})
	defer close(done)
	go c.probe(done)
	if err := c.raw.Read(func(fd uintptr) bool {
		fault, err := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR)
		return fault != 0 || err != nil
	}); err != nil {
		return err
	}
	return io.EOF
}

func (c *conn) probe(done <-chan struct{}) {
	for a, more := &c.answer, true; more; {
		select {
		case <-done:
			return
		case <-time.After(probeInterval):
		}
		a.mu.Lock()
		more = a.ended && c.sendAhead()
		silent := a.ended && a.begun && !a.tested && !a.writing
		if a.mu.Unlock(); silent {
			c.Close()
		}
	}
}

// sendAhead sends the next byte of the opening, if it can. The answer is locked.
func (c *conn) sendAhead() (sent bool) {
	a := &c.answer
	if a.begun || a.ahead == len(opening) {
		return false
	}
	_ = c.raw.Control(func(fd uintptr) {
		n, _ := syscall.Write(int(fd), []byte{opening[a.ahead]})
		sent = n == 1
	})
	if sent {
		a.ahead++
	}
	return sent
}
