package denylist

import (
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A source is one configured path: a file, or a folder of denylists.
type source struct {
	path   string
	folder bool
	parse  func(io.Reader) (*table, error)
	files  map[string]*listFile
	fault  string // why the folder could not be listed last time
}

func newDenySource(path string) *source {
	info, err := os.Stat(path)
	return &source{path: path, folder: err == nil && info.IsDir(), parse: parseDenylist, files: map[string]*listFile{}}
}

func newAllowSource(path string) *source {
	return &source{path: path, parse: parseAllowlist, files: map[string]*listFile{}}
}

// update calls visit with each file and its stamp. A folder that cannot be
// listed keeps its files, and is an error the first time, or always if insist.
func (s *source) update(insist bool, visit func(*listFile, stamp) error) error {
	paths, err := s.list()
	if err != nil {
		if s.fault == err.Error() && !insist {
			return nil
		}
		s.fault = err.Error()
		return err
	}
	s.fault = ""
	for _, path := range paths {
		if s.files[path] == nil {
			s.files[path] = &listFile{path: path, parse: s.parse}
		}
	}
	var errs []error
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		f, now := s.files[path], stamp{unlisted: true}
		if _, listed := slices.BinarySearch(paths, path); listed {
			now = stampOf(path)
		}
		errs = append(errs, visit(f, now))
		if now.unlisted && f.table == nil {
			delete(s.files, path)
		}
	}
	return errors.Join(errs...)
}

// list returns the source's files in order, without the hidden ones of editors.
func (s *source) list() ([]string, error) {
	if !s.folder {
		return []string{s.path}, nil
	}
	entries, err := os.ReadDir(s.path)
	var paths []string
	for _, entry := range entries {
		if name := entry.Name(); strings.EqualFold(filepath.Ext(name), ".deny") && name[0] != '.' && !entry.IsDir() {
			paths = append(paths, filepath.Join(s.path, name))
		}
	}
	return paths, err
}

// failing counts the files that cannot be used, and a folder that cannot be listed.
func (s *source) failing() (n int) {
	if s.fault != "" {
		n++
	}
	for _, f := range s.files {
		if f.failing {
			n++
		}
	}
	return n
}

// tables returns the good tables in the order of their files' names.
func (s *source) tables() []*table {
	var tables []*table
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		if t := s.files[path].table; t != nil {
			tables = append(tables, t)
		}
	}
	return tables
}
