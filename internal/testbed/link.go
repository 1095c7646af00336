package testbed

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// LinkOptions shape a Link.
type LinkOptions struct {
	RTT           time.Duration
	BitsPerSecond int64 // in each direction; unlimited if zero
}

// A Link is a TCP relay with a round-trip time, one more round trip to
// connect, and a rate that its connections share, first come, first served.
// It has no loss and no slow start.
type Link struct {
	Addr string
	URL  string

	target   string
	options  atomic.Pointer[LinkOptions]
	up, down wire
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// StartLink relays to target, an address or an http:// URL, until Close.
func StartLink(target string, options LinkOptions) *Link {
	listener := listen()
	ctx, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	addr := listener.Addr().String()
	l := &Link{Addr: addr, URL: "http://" + addr, target: strings.TrimPrefix(target, "http://"), stop: stop}
	l.Set(options)
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.relay(ctx, client) })
		}
	})
	return l
}

// Set reshapes the link for the bytes that enter it from now on.
func (l *Link) Set(options LinkOptions) { l.options.Store(&options) }

// Close stops the link and breaks its connections.
func (l *Link) Close() {
	l.stop()
	l.running.Wait()
}

func (l *Link) relay(ctx context.Context, client net.Conn) {
	connected := time.Now().Add(l.options.Load().RTT)
	server, err := new(net.Dialer).DialContext(ctx, "tcp", l.target)
	if err != nil {
		sleepUntil(ctx, connected)
		reset(client)
		return
	}
	defer client.Close()
	defer server.Close()
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	defer context.AfterFunc(ctx, func() { reset(client); reset(server) })()

	sleepUntil(ctx, connected)
	var flows sync.WaitGroup
	for _, f := range []*flow{newFlow(l, &l.up, client, server), newFlow(l, &l.down, server, client)} {
		flows.Go(func() { f.take(ctx) })
		flows.Go(func() {
			if f.deliver(ctx) != nil {
				abort()
			}
		})
	}
	flows.Wait()
}

// A wire is one direction of a link. It keeps a timetable rather than a queue,
// so a late timer delays one delivery and costs no bandwidth.
type wire struct {
	mu   sync.Mutex
	free time.Time
}

// reserve books the wire for n bytes, and returns when they have been sent.
func (w *wire) reserve(now time.Time, n int, bitsPerSecond int64) time.Time {
	if bitsPerSecond == 0 {
		return now
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free = later(now, w.free).Add(time.Duration(int64(n) * 8 * int64(time.Second) / bitsPerSecond))
	return w.free
}

func sleepUntil(ctx context.Context, t time.Time) {
	if d := time.Until(t); d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}
