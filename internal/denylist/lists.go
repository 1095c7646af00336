// Package denylist decides what a gateway refuses to serve. It reads denylists
// in the compact format (https://specs.ipfs.tech/compact-denylist-format/) and
// an allowlist of roots, and follows their files as they change.
package denylist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const pollInterval = 250 * time.Millisecond

// ErrDenylist is in the errors of denylists, and not in those of the allowlist.
var ErrDenylist = errors.New("bad denylist")

// Options names the lists.
type Options struct {
	// Deny holds files, or folders of *.deny files. Later ones override earlier.
	Deny []string
	// Allow is a file of the only roots to serve. Empty means all roots.
	Allow string
	// Log is told of changes and bad versions. Nil means slog.Default.
	Log *slog.Logger
}

// Lists keeps the rules current. Each file stands alone: when one turns bad or
// vanishes, its last good version stays in force and the others still change.
// A nil *Lists has no rules.
type Lists struct {
	log     *slog.Logger
	rules   atomic.Pointer[Rules]
	failing atomic.Int64
	linked  linked
	stop    context.CancelFunc
	watcher sync.WaitGroup

	mu    sync.Mutex // held while files are read
	deny  []*source
	allow *source // nil without an allowlist
}

// Open reads the lists and watches them until Close. A file that is missing or
// has a bad line is an error, which names the file and the line.
func Open(opts Options) (*Lists, error) {
	l := &Lists{log: cmp.Or(opts.Log, slog.Default())}
	for _, path := range opts.Deny {
		l.deny = append(l.deny, newDenySource(path))
	}
	if opts.Allow != "" {
		l.allow = newAllowSource(opts.Allow)
	}
	if err := l.update(true, (*listFile).load); err != nil {
		return nil, err
	}
	l.start()
	return l, nil
}

func (l *Lists) start() {
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	if len(l.deny) > 0 || l.allow != nil {
		l.publish()
		l.watcher.Go(func() { l.watch(ctx) })
	}
}

// Adopt follows the files of next in place of its own, and closes next. Whoever
// holds l thus gets the new rules. It must not be called beside Reload or Close.
func (l *Lists) Adopt(next *Lists) {
	l.Close()
	next.Close()
	l.deny, l.allow = next.deny, next.allow
	l.rules.Store(next.rules.Load())
	l.failing.Store(next.failing.Load())
	l.start()
}

// Current returns the rules in force, or nil if no list is configured. The
// pointer changes whenever the rules do, so answers can be cached under it.
func (l *Lists) Current() *Rules {
	if l == nil {
		return nil
	}
	return l.rules.Load()
}

// Failing counts the files and folders whose present version cannot be used.
func (l *Lists) Failing() int {
	if l == nil {
		return 0
	}
	return int(l.failing.Load())
}

// Reload reads every file now. It returns, and does not log, what was wrong
// with those whose last good version stays.
func (l *Lists) Reload() error {
	if l.Current() == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.publish()
	return l.update(true, (*listFile).load)
}

// Close stops watching. The rules stay as they are.
func (l *Lists) Close() {
	if l != nil {
		l.stop()
		l.watcher.Wait()
	}
}

func (l *Lists) watch(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.poll()
		}
	}
}

func (l *Lists) poll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.publish()
	// One time for all files, so that both ends of a rename settle together.
	now := time.Now()
	if err := l.update(false, func(f *listFile, s stamp) error { return f.poll(s, now) }); err != nil {
		l.log.Error("cannot read a list; its last good version stays in force", "error", err)
	}
}

func (l *Lists) update(insist bool, visit func(*listFile, stamp) error) error {
	var errs []error
	failing := 0
	for _, s := range l.deny {
		if err := s.update(insist, visit); err != nil {
			errs = append(errs, fmt.Errorf("%w: %w", ErrDenylist, err))
		}
		failing += s.failing()
	}
	if l.allow != nil {
		errs = append(errs, l.allow.update(insist, visit))
		failing += l.allow.failing()
	}
	l.failing.Store(int64(failing))
	return errors.Join(errs...)
}

// publish puts the files' tables in force, if they are not already.
func (l *Lists) publish() {
	var deny []*table
	for _, s := range l.deny {
		deny = append(deny, s.tables()...)
	}
	var allow *table
	if l.allow != nil {
		allow = l.allow.tables()[0]
	}
	if old := l.rules.Load(); old != nil && old.allow == allow && slices.Equal(old.deny, deny) {
		return
	}
	rules := newRules(deny, allow)
	l.rules.Store(rules)
	if ignored := rules.ignored(); len(ignored) > 0 {
		l.log.Warn("an empty block, file or folder is on a denylist, and is still served", "cids", ignored)
	}

	entries := 0
	for _, t := range deny {
		entries += len(t.entries)
	}
	log := l.log.With("denylists", len(deny), "entries", entries)
	if allow != nil {
		log = log.With("allowed_roots", len(allow.entries))
	}
	log.Info("lists loaded")
}
