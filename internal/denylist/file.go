package denylist

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

const (
	// settleTime is how long a file must rest before it counts as fully written.
	settleTime = 750 * time.Millisecond
	// patience is how long to wait for a file that does not come to rest.
	patience = 1500 * time.Millisecond
)

var errChanging = errors.New("it changed while it was read")

// A listFile follows one file, and keeps the last good table that it held.
type listFile struct {
	path    string
	parse   func(io.Reader) (*table, error)
	table   *table
	failing bool // the version last read at rest is not the one in force

	read         stamp     // when it was last read at rest, well or not
	seen         stamp     // at the last look
	seenSince    time.Time // when seen first was
	waitingSince time.Time // when a change began to wait; zero if none does
}

// poll takes in a change once the file is at rest. A bad version is an error
// once. A file that is appended to all the time is read without rest, but only
// to gain rules: having fewer is what a half-written file looks like.
func (f *listFile) poll(s stamp, now time.Time) error {
	if s != f.seen {
		f.seen, f.seenSince = s, now
	}
	switch {
	case s == f.read:
		f.waitingSince = time.Time{}
	case now.Sub(f.seenSince) >= settleTime:
		if err := f.load(s); !errors.Is(err, errChanging) {
			return err
		}
	case f.waitingSince.IsZero():
		f.waitingSince = now
	case now.Sub(f.waitingSince) >= patience && s.fault == "" && !s.unlisted:
		f.waitingSince = now
		if t, err := f.readTable(); err == nil && (f.table == nil || len(t.entries) > len(f.table.entries)) {
			f.table = t
		}
	}
	return nil
}

// load reads the file, whose stamp was just seen to be s.
func (f *listFile) load(s stamp) error {
	var t *table
	var err error
	switch {
	case s.unlisted:
	case s.fault != "":
		err = errors.New(s.fault)
	default:
		t, err = f.readTable()
		if stampOf(f.path) != s {
			if err == nil && f.table == nil {
				f.table = t // better than no list; the next poll reads on
				return nil
			}
			return errors.Join(err, fmt.Errorf("%s: %w", f.path, errChanging))
		}
	}
	f.read, f.waitingSince, f.failing = s, time.Time{}, err != nil
	if err == nil {
		f.table = t
	}
	return err
}

func (f *listFile) readTable() (*table, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := f.parse(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	return t, nil
}
