package server

import (
	"net"
	"sync"
)

// A listener gives net/http the new connections, and those that come back from
// the express lane.
type listener struct {
	net.Listener
	server    *Server
	arrivals  chan arrival
	closed    chan struct{}
	closeOnce sync.Once
}

type arrival struct {
	conn net.Conn
	err  error
}

func newListener(l net.Listener, s *Server) *listener {
	return &listener{Listener: l, server: s, arrivals: make(chan arrival), closed: make(chan struct{})}
}

func (l *listener) run() {
	for {
		c, err := l.Listener.Accept()
		if tcp, ok := c.(*net.TCPConn); ok {
			c = newConn(tcp, l.server)
		}
		if !l.offer(arrival{c, err}) {
			return
		}
	}
}

func (l *listener) offer(a arrival) bool {
	select {
	case l.arrivals <- a:
		return true
	case <-l.closed:
		if a.conn != nil {
			a.conn.Close()
		}
		return false
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case a := <-l.arrivals:
		return a.conn, a.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() (err error) {
	l.closeOnce.Do(func() {
		close(l.closed)
		err = l.Listener.Close()
	})
	return err
}
