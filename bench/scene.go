package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// A scene is a row, or one contestant's part in it. What is started in a scene
// ends with it. Like a test, it is left early by check and need, from its own
// goroutine.
type scene struct {
	*table
	options options
	row     string // as it was named, perhaps with a case
	dir     string

	ctx      context.Context
	who      contestant
	client   *http.Client
	wrong    atomic.Int64 // answers whose bytes differed from the source
	tasks    sync.WaitGroup
	cleanups []func()
	servers  []*server
}

// A skip ends a scene through nobody's fault.
type skip string

func runRow(ctx context.Context, r row, o options, dir string) (ok bool) {
	var baseline *table
	if o.against != "" {
		baseline = newTable(io.Discard, r, nil)
		playRow(ctx, r, options{gateway: o.against, soak: o.soak, wired: o.wired}, dir, baseline)
	}
	t := newTable(os.Stdout, r, baseline)
	playRow(ctx, r, o, dir, t)
	return !t.missed
}

func playRow(ctx context.Context, r row, o options, dir string, t *table) {
	limit := 6 * time.Minute
	if r.name == "soak" {
		limit += o.soak + 2*idleTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	root := scene{table: t, options: o, row: r.name, dir: dir, ctx: ctx}
	root.with(sluice, r.run)
}

// with plays a scene within s. Its failure is reported and ends nothing else.
func (s *scene) with(who contestant, play func(*scene)) {
	ctx, cancel := context.WithCancel(s.ctx)
	transport := &http.Transport{MaxIdleConnsPerHost: 4096, DisableCompression: true}
	inner := &scene{
		table: s.table, options: s.options, row: s.row, dir: s.dir,
		ctx: ctx, who: who, client: &http.Client{Transport: transport},
	}
	defer func() {
		cause := recover()
		cancel()
		inner.tasks.Wait()
		transport.CloseIdleConnections()
		inner.conclude(cause)
		for _, cleanup := range slices.Backward(inner.cleanups) {
			cleanup()
		}
	}()
	play(inner)
}

func (s *scene) conclude(cause any) {
	if n := s.wrong.Load(); n > 0 {
		s.fail(s.who.name, fmt.Sprintf("%d answers had wrong bytes", n))
	}
	switch cause := cause.(type) {
	case nil:
	case skip:
		s.line(line{who: s.who.name, figure: "skipped", note: string(cause)})
	default:
		s.fail(s.who.name, fmt.Sprint(cause))
		if s.who.name == ownName {
			for _, server := range s.servers {
				output := server.Output()
				fmt.Fprint(os.Stderr, output[max(0, len(output)-2000):])
			}
		}
	}
}

// each plays one scene for each contestant that takes part in this run.
func (s *scene) each(contestants []contestant, play func(*scene)) {
	for _, who := range contestants {
		if s.ctx.Err() == nil && (who.program == "" || s.options.peers && onPath(who.program)) {
			s.with(who, play)
		}
	}
}

// part plays one of the row's cases, unless another was named.
func (s *scene) part(name string, play func(*scene)) {
	if covers(s.row, name) && s.ctx.Err() == nil {
		s.with(s.who, play)
	}
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func need(program string) {
	if !onPath(program) {
		panic(skip(program + " is not on PATH"))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func (s *scene) later(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scene) tempDir() string {
	dir, err := os.MkdirTemp(s.dir, "")
	check(err)
	s.later(func() { _ = os.RemoveAll(dir) })
	return dir
}

// sleep reports whether the scene still goes on.
func (s *scene) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

func (s *scene) origin(content *testbed.Content, options testbed.OriginOptions) *testbed.Origin {
	origin := testbed.StartOrigin(content, options)
	s.later(origin.Close)
	return origin
}

// plainOrigin returns the URL of an origin with no delay, limit or fault.
func (s *scene) plainOrigin(content *testbed.Content) string {
	return s.origin(content, testbed.OriginOptions{}).URL
}

// link returns the URL of a wire to target, or of a relay where there are no wires.
func (s *scene) link(target string, mbits, rttMillis int) string {
	if s.options.wired {
		_, url := s.wire(target, route{mbits: mbits, rttMillis: rttMillis})
		return url
	}
	link := testbed.StartLink(target, testbed.LinkOptions{
		RTT:           time.Duration(rttMillis) * time.Millisecond,
		BitsPerSecond: int64(mbits) * 1e6,
	})
	s.later(link.Close)
	return link.URL
}

// kubo returns the URL of an offline Kubo that holds the given items.
func (s *scene) kubo(content *testbed.Content, items ...item) string {
	kubo, err := testbed.StartKubo(s.tempDir())
	check(err)
	s.later(kubo.Close)
	for _, it := range items {
		check(kubo.Import(content, it.root.CID))
	}
	return kubo.URL
}
