package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/ratelog"
)

// indexPatience is how long a request waits for an index, at start-up or when a
// CAR has changed under it. Most take less, and then no request is turned away.
const indexPatience = 2 * time.Second

// Options configure a Store.
type Options struct {
	// OnlyCARs says that the place cannot have block files.
	OnlyCARs bool
	// Local says that reading a CAR through is cheap.
	Local bool
	// IndexDir, if set, is a folder of this store's own in which indexes are kept.
	IndexDir string
	Log      *slog.Logger
}

// A Store serves the CARs in a place, or the blocks of a Kubo datastore there,
// and follows their changes. It is an upstream.Store.
type Store struct {
	place   Place
	opts    Options
	log     *slog.Logger
	opened  time.Time
	objects *BlockFiles // nil but in a bucket
	shelf   *shelf

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup
	view    atomic.Pointer[view]
	changed signal // the view or the shelf
	nudged  chan struct{}

	sawMarker bool // in the latest listing; only watch uses it
}

// New starts to look at a place, in the background. Close closes the place too.
func New(place Place, opts Options) *Store {
	s := &Store{
		place: place, opts: opts, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		opened: time.Now(), nudged: make(chan struct{}, 1),
	}
	if bucket, ok := place.(inBucket); ok {
		s.objects = NewBlockFiles(place, bucket.Bucket().Naming)
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.shelf = &shelf{
		ctx: s.ctx, place: place, local: opts.Local, saved: savedIndexes(opts.IndexDir),
		log: s.log, warn: ratelog.New(s.log, time.Second, 20), index: newIndex(maxBlocks), changed: &s.changed, running: &s.running,
		archives: map[string]*archive{}, byID: map[uint32]*archive{},
	}
	s.view.Store(&view{files: s.objects})
	s.running.Go(s.watch)
	return s
}

// Close ends the work in the background, and makes later calls fail.
func (s *Store) Close() error {
	s.stop()
	s.running.Wait()
	return s.place.Close()
}

// Stats counts the CARs.
func (s *Store) Stats() Stats { return s.shelf.stats() }

// Get returns the block that c names.
func (s *Store) Get(ctx context.Context, c cid.Cid) (b block.Block, err error) {
	if b, ok := block.Inline(c); ok {
		return b, nil
	}
	err = s.find(ctx, c, search{
		inCAR: func(name string, e entry) error {
			return s.readRun(ctx, name, runOf(wanted{c, e}), func(got block.Block) bool { b = got; return true })
		},
		inFiles: func(files *BlockFiles) (err error) {
			b, err = files.Get(ctx, c)
			return err
		},
	})
	return b, err
}

// Stat returns nil if the store holds the block. It asks the place even for one
// that is in the index, so that its answer also shows the place to be working.
func (s *Store) Stat(ctx context.Context, c cid.Cid) error {
	if _, ok := block.Inline(c); ok {
		return nil
	}
	return s.find(ctx, c, search{
		inCAR:   func(name string, e entry) error { return s.readHead(ctx, name, wanted{c, e}) },
		inFiles: func(files *BlockFiles) error { return files.Stat(ctx, c) },
	})
}

// A search says what to do where a block may be, in either layout.
type search struct {
	inCAR   func(name string, e entry) error
	inFiles func(*BlockFiles) error
}

// find searches for c, and again whenever the index that it waits for changes.
func (s *Store) find(ctx context.Context, c cid.Cid, how search) error {
	if s.ctx.Err() != nil {
		return fs.ErrClosed
	}
	if err := block.Check(c); err != nil {
		return err
	}
	start, deadline := time.Now(), s.opened.Add(indexPatience)
	for {
		changed := s.changed.wait()
		stale, err := s.findNow(c, how)
		if stale {
			deadline = start.Add(indexPatience)
		}
		if !errors.Is(err, ErrPending) || time.Now().After(deadline) {
			return forClients(err)
		}
		select {
		case <-changed:
		case <-time.After(time.Until(deadline)):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// findNow also reports whether it has come upon a CAR that has changed.
func (s *Store) findNow(c cid.Cid, how search) (stale bool, err error) {
	// These come first, or a scan that ends meanwhile would make a miss of its block.
	v := s.view.Load()
	indexing := !v.looked || s.Stats().Indexing > 0

	for _, e := range s.shelf.index.find(c) {
		name, ok := s.shelf.nameOf(e)
		if !ok {
			continue
		}
		switch failure := how.inCAR(name, e); {
		case failure == nil:
			if v.err != nil {
				s.nudge() // the place is back
			}
			return false, nil
		case errors.Is(failure, errOtherBlock):
		case errors.Is(failure, errStale), errors.Is(failure, fs.ErrNotExist):
			if s.shelf.doubt(e) {
				stale = true
				s.nudge()
			} else {
				err = failure
			}
		case errors.Is(failure, block.ErrMismatch), errors.Is(failure, fs.ErrPermission):
			err = failure // another CAR may do better
		default:
			return false, failure
		}
	}
	if err != nil {
		return false, err
	}
	if v.files != nil {
		if err := how.inFiles(v.files); !errors.Is(err, block.ErrNotFound) && (v.looked || !errors.Is(err, ErrDenied)) {
			return false, err
		}
	}
	switch {
	case v.err != nil && !s.hidesListing(*v):
		return false, fmt.Errorf("listing the files: %w", forClients(v.err))
	case stale || indexing:
		return stale, ErrPending
	}
	return false, block.ErrNotFound
}
