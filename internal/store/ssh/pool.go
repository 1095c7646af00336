package ssh

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	// maxConns is well below the ten logins that sshd lets begin at once. Several
	// are needed because a channel has only 2 MiB on its way.
	maxConns = 8
	maxDials = 4

	connectTimeout = 15 * time.Second
	keepAliveEvery = 5 * time.Second
	idleTimeout    = 90 * time.Second
	// After a failure, the pool does not grow for growPause. After a refused login
	// it does not connect for a pause that doubles, or sshd would ban its address.
	growPause         = time.Second
	longestLoginPause = time.Minute
)

// A Pool has connections to one host, each with a session of type S on it. It
// opens another while all are in use, and nobody waits for that but the first.
type Pool[S any] struct {
	host    Host
	size    int
	start   func(*ssh.Client) (S, error)
	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup

	roundTrip atomic.Int64 // as a time.Duration

	mu         sync.Mutex
	conns      []*conn[S]
	dials      int
	dialled    chan struct{} // closed when the next dial ends
	failure    error         // of the latest dial
	failedAt   time.Time
	loginPause time.Duration
}

type conn[S any] struct {
	client  *ssh.Client
	session S
	users   int
	used    time.Time
}

// NewPool returns a pool for up to ceiling users at once. start makes a
// connection's session, which must end when the connection does.
func NewPool[S any](host Host, ceiling int, start func(*ssh.Client) (S, error)) *Pool[S] {
	p := &Pool[S]{host: host, size: min(max(ceiling, 1), maxConns), start: start, dialled: make(chan struct{})}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Close ends all connections.
func (p *Pool[S]) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.running.Wait()
}

// RoundTrip returns how long TCP last took to reach the host. A limiter goes by it.
func (p *Pool[S]) RoundTrip() time.Duration { return time.Duration(p.roundTrip.Load()) }

// Take returns the session with the fewest users, and a function to call when
// done with it.
func (p *Pool[S]) Take(ctx context.Context) (session S, done func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for asked := time.Now(); len(p.conns) == 0; {
		switch {
		case ctx.Err() != nil:
			return session, nil, ctx.Err()
		case p.ctx.Err() != nil:
			return session, nil, net.ErrClosed
		case p.dials > 0:
		case p.failedAt.Add(p.loginPause).After(asked):
			return session, nil, p.failure
		default:
			p.dial()
		}
		dialled := p.dialled
		p.mu.Unlock()
		select {
		case <-dialled:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	c := slices.MinFunc(p.conns, func(a, b *conn[S]) int { return cmp.Compare(a.users, b.users) })
	wanted := c.users > p.dials && p.dials < maxDials && len(p.conns)+p.dials < p.size
	if wanted && time.Since(p.failedAt) > max(growPause, p.loginPause) && p.ctx.Err() == nil {
		p.dial()
	}
	c.users++
	return c.session, sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		c.users--
		c.used = time.Now()
	}), nil
}

// dial adds a connection in the background, and looks after it.
func (p *Pool[S]) dial() {
	p.dials++
	p.running.Go(func() {
		c, err := p.open()
		p.mu.Lock()
		p.dials--
		if err == nil {
			p.conns, p.loginPause = append(p.conns, c), 0
		} else if p.failure, p.failedAt = err, time.Now(); errors.Is(err, errLogin) {
			p.loginPause = min(max(2*p.loginPause, growPause), longestLoginPause)
		}
		close(p.dialled)
		p.dialled = make(chan struct{})
		p.mu.Unlock()
		if err == nil {
			p.tend(c)
		}
	})
}

func (p *Pool[S]) open() (*conn[S], error) {
	ctx, cancel := context.WithTimeout(p.ctx, connectTimeout)
	defer cancel()
	client, err := p.host.connect(ctx, func(d time.Duration) { p.roundTrip.Store(int64(d)) })
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { client.Close() })()
	session, err := p.start(client)
	if err != nil {
		client.Close()
		return nil, err
	}
	return &conn[S]{client: client, session: session, used: time.Now()}, nil
}

// tend keeps c alive until it breaks or idles, or the pool is closed.
func (p *Pool[S]) tend(c *conn[S]) {
	defer context.AfterFunc(p.ctx, func() { c.client.Close() })()
	ended := make(chan struct{})
	p.running.Go(func() {
		_ = c.client.Wait()
		p.dropIf(c, func() bool { return true })
		close(ended)
	})
	for {
		select {
		case <-ended:
			return
		case <-time.After(keepAliveEvery):
		}
		if p.dropIf(c, func() bool { return c.users == 0 && time.Since(c.used) > idleTimeout }) {
			c.client.Close()
		} else {
			_, _, _ = c.client.SendRequest("keepalive@openssh.com", true, nil) // any answer will do
		}
	}
}

func (p *Pool[S]) dropIf(c *conn[S], unwanted func() bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !unwanted() {
		return false
	}
	p.conns = slices.DeleteFunc(p.conns, func(other *conn[S]) bool { return other == c })
	return true
}
