package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/admin"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/tend"
)

const (
	// Further tasks wait for their turn. Each remembers the blocks that it has met.
	maxWarms, maxPurges = 4, 1
	progressEvery       = time.Second
)

var errLeaving = errors.New("this process is stopping")

// A chore is a task that deals with one path after the other.
type chore struct {
	name  string
	do    func(context.Context, tend.Path, *tend.Progress) (report []string, err error)
	turns chan struct{}
}

func (g *Gateway) warmTask() admin.Task {
	return g.taskOf(chore{"warm", g.app.Warm, make(chan struct{}, maxWarms)})
}

func (g *Gateway) purgeTask() admin.Task {
	purge := g.taskOf(chore{"purge", g.app.Purge, make(chan struct{}, maxPurges)})
	return func(ctx context.Context, paths []string, progress func(string)) ([]string, error) {
		report, err := purge(ctx, paths, progress)
		if len(report) == 0 {
			return nil, err
		}
		g.app.Forget()
		return append(report,
			"other replicas keep their own memory and disk caches: purge each",
			"nginx may still hold responses below 10 MB: as shipped, it serves them for up to a minute, "+
				"and keeps their files in /var/cache/nginx-sluice until they are a day unused",
		), err
	}
}

// taskOf does nothing unless all paths can be read. After that, one that fails
// does not keep it from the others.
func (g *Gateway) taskOf(c chore) admin.Task {
	return func(ctx context.Context, addresses []string, tell func(string)) (report []string, err error) {
		paths, err := parsePaths(addresses)
		if err != nil {
			return nil, admin.Failure{Status: http.StatusBadRequest, Err: err}
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.staying, cancel)()
		var faults []error
		for i, path := range paths {
			lines, err := c.run(ctx, path, func(text string) { tell(fmt.Sprintf("path %d of %d: %s", i+1, len(paths), text)) })
			report = append(report, lines...)
			if err == nil {
				g.log.Info(c.name+" done", "report", strings.Join(lines, ";"))
				continue
			}
			if g.staying.Err() != nil {
				err = errLeaving
			}
			g.log.Warn(c.name+" failed", "path", addresses[i], "error", err.Error())
			faults = append(faults, admin.Failure{Status: statusOf(err), Err: fmt.Errorf("cannot %s %s: %w", c.name, path, err)})
		}
		return report, errors.Join(faults...)
	}
}

// run calls tell from the caller's goroutine.
func (c chore) run(ctx context.Context, path tend.Path, tell func(string)) (report []string, err error) {
	var progress tend.Progress
	var done chan struct{}
	for tick, turn, ended := time.Tick(progressEvery), c.turns, ctx.Done(); ; {
		select {
		case turn <- struct{}{}:
			turn, ended, done = nil, nil, make(chan struct{})
			go func() {
				defer close(done)
				report, err = c.do(ctx, path, &progress)
			}()
		case <-ended:
			return nil, ctx.Err()
		case <-done:
			<-c.turns
			return report, err
		case <-tick:
			if turn != nil {
				tell("waiting for another " + c.name)
			} else {
				tell(progress.String())
			}
		}
	}
}

func parsePaths(addresses []string) (paths []tend.Path, err error) {
	if len(addresses) == 0 {
		return nil, errors.New("name at least one path, as in ?path=/ipfs/CID")
	}
	for _, address := range addresses {
		path, fault := tend.ParsePath(address)
		paths, err = append(paths, path), errors.Join(err, fault)
	}
	return paths, err
}

func statusOf(err error) int {
	_, busy := errors.AsType[*block.BusyError](err)
	switch {
	case busy, errors.Is(err, errLeaving):
		return http.StatusServiceUnavailable
	case errors.Is(err, dag.ErrDenied):
		return http.StatusGone
	case errors.Is(err, block.ErrNotFound), errors.Is(err, dag.ErrNoLink):
		return http.StatusNotFound
	case errors.Is(err, dag.ErrMalformed), errors.Is(err, dag.ErrUnsupported), errors.Is(err, block.ErrUnsafe):
		return http.StatusUnprocessableEntity
	case errors.Is(err, tend.ErrNoRoom):
		return http.StatusInsufficientStorage
	}
	return http.StatusBadGateway
}
