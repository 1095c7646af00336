package server

import (
	"net"
	"sync"
)

// maxArrivals lets accepting run ahead of net/http. In step with it, a process
// that is short of CPU would leave its queue in the kernel, and not see it.
const maxArrivals = 4096

// A listener gives net/http the new connections, and those that come back from
// the express lane.
type listener struct {
	net.Listener
	server    *Server
	arrivals  chan net.Conn
	faults    chan error
	closed    chan struct{}
	closeOnce sync.Once
}

func newListener(l net.Listener, s *Server) *listener {
	return &listener{
		Listener: l, server: s,
		arrivals: make(chan net.Conn, maxArrivals), faults: make(chan error), closed: make(chan struct{}),
	}
}

func (l *listener) run() {
	for {
		c, err := l.Listener.Accept()
		if tcp, ok := c.(*net.TCPConn); ok {
			c = newConn(tcp, l.server)
		}
		if err == nil {
			l.offer(c)
		} else {
			select {
			case l.faults <- err: // net/http backs off, or gives up
			case <-l.closed:
				return
			}
		}
		l.server.crowd.makeRoom(l.closed)
	}
}

func (l *listener) offer(c net.Conn) {
	select {
	case l.arrivals <- c:
	case <-l.closed:
		c.Close()
	}
	select {
	case <-l.closed:
		l.dismiss()
	default:
	}
}

// dismiss closes the connections that net/http will not come for.
func (l *listener) dismiss() {
	for {
		select {
		case c := <-l.arrivals:
			c.Close()
		default:
			return
		}
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.arrivals:
		return c, nil
	case err := <-l.faults:
		return nil, err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() (err error) {
	l.closeOnce.Do(func() {
		close(l.closed)
		err = l.Listener.Close()
		l.dismiss()
	})
	return err
}
