// Package store serves blocks from a place that has named files. Each kind of
// place is a package below this one, and only lists files and reads ranges. The
// two layouts, block files and CARs, are written once, here.
package store

import (
	"context"
	"io"
	"io/fs"
	"path"
	"strings"
)

// A Place has named files. Its methods may be called concurrently.
//
// An error wraps fs.ErrNotExist for a missing file and fs.ErrPermission for a
// forbidden one, and is a *block.BusyError if the place asks to be left alone.
// None holds a credential.
type Place interface {
	// List calls found for each file at any depth, until it reports false. It
	// may leave out those that are no CARs.
	List(ctx context.Context, found func(File) bool) error
	// Read returns length bytes of a file from offset, or fewer at its end. A
	// length of 0 only asks whether the file exists.
	Read(ctx context.Context, name string, offset, length int64) (Body, error)
	io.Closer
}

// inBucket is a Place whose objects may be blocks, named as its URL says. A
// flatfs folder needs no such word, since it describes itself.
type inBucket interface{ Bucket() Bucket }

// Whole is the length that reads all of a file, from offset 0.
const Whole = -1

// A File is an entry of a listing.
type File struct {
	// Name has slashes. It is empty where the place itself is one file.
	Name string
	// CAR says that it is meant to be one. Only then do Size and Version count.
	CAR  bool
	Size int64
	// Version changes when the content does.
	Version string
	// Fault is why this file, or folder, is of no use.
	Fault error
}

// A Body is the answer to a Read. If it is also an io.Seeker, a scan passes over
// large blocks without reading them.
type Body struct {
	io.ReadCloser
	// Size is how many bytes it brings, or -1 if that is unknown.
	Size int64
}

// ErrDenied is the refusal that a bucket also gives for a missing object, to
// those who may not list it.
var ErrDenied error = denied{}

type denied struct{}

func (denied) Error() string { return "access denied" }
func (denied) Unwrap() error { return fs.ErrPermission }

// IsCAR reports whether a name is that of a CAR, and has no hidden part.
func IsCAR(name string) bool {
	return strings.EqualFold(path.Ext(name), ".car") && !strings.Contains("/"+name, "/.")
}
