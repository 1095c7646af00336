// Package server is the HTTP server of the content address: net/http, with a
// timeout for clients that stop reading, a bound on connections, a way to break
// off a response, and an express lane for answers that are known by heart.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/internal/pressure"
)

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute // longer than nginx keeps a connection idle
	maxHeaderSize  = 32 << 10
)

// Options configure a Server.
type Options struct {
	Handler http.Handler
	// Express, if set, is offered the requests of connections that the handler
	// has passed to TakeExpress. It reports whether it has filled in the reply.
	Express func(*Head, *Reply) bool
	// ClientTimeout is how long a client may read nothing.
	ClientTimeout time.Duration
	// Pressure, if set, bounds the connections and decides for Admit.
	Pressure *pressure.Monitor
	Log      *slog.Logger
}

// A Server serves one listener.
type Server struct {
	opts     Options
	http     *http.Server
	listener *listener
	crowd    crowd
	draining atomic.Bool

	mu      sync.Mutex
	express map[*conn]int
	left    sync.Cond // a connection has left the express lane
}

type connKey struct{}

// New returns a Server that is ready to serve l.
func New(l net.Listener, opts Options) *Server {
	opts.Pressure = cmp.Or(opts.Pressure, new(pressure.Monitor))
	s := &Server{opts: opts, express: map[*conn]int{}, crowd: crowd{pressure: opts.Pressure, epoch: time.Now()}}
	s.left.L = &s.mu
	s.listener = newListener(l, s)
	s.http = &http.Server{
		Handler:        opts.Handler,
		ReadTimeout:    requestTimeout,
		ConnState:      follow,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderSize,
		ErrorLog:       slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
	}
	return s
}

// Serve returns nil once Shutdown has been called.
func (s *Server) Serve() error {
	go s.listener.run()
	if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown lets open responses finish, and breaks them off when ctx ends. It
// returns an error if it came to that.
func (s *Server) Shutdown(ctx context.Context) error {
	s.draining.Store(true)
	s.eachExpress(func(c *conn) { _ = c.SetReadDeadline(time.Now()) })
	err := s.http.Shutdown(ctx)
	if err != nil {
		_ = s.http.Close()
	}
	s.listener.Close() // in case Serve has not got to it

	s.mu.Lock()
	defer s.mu.Unlock()
	// This needs the lock, so no connection is broken off before it is counted.
	stop := context.AfterFunc(ctx, func() { s.eachExpress(func(c *conn) { c.Close() }) })
	defer stop()
	for len(s.express) > 0 {
		s.left.Wait()
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

func (s *Server) eachExpress(do func(*conn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.express {
		do(c)
	}
}

// ResetUnlessDone makes r's connection end in a reset if it is closed before
// done is called, even by the death of the process. Nothing else tells an
// HTTP/1.0 client that a body with no length is incomplete.
func ResetUnlessDone(r *http.Request) (done func()) {
	c, ok := r.Context().Value(connKey{}).(*conn)
	if !ok {
		return func() {}
	}
	_ = c.tcp.SetLinger(0)
	return func() { _ = c.tcp.SetLinger(-1) }
}
