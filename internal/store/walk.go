package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// A Tree is a place with folders. The empty name is its top.
type Tree interface {
	ReadDir(name string) ([]fs.DirEntry, error)
	// Stat follows symbolic links.
	Stat(name string) (fs.FileInfo, error)
}

// Walk is Place.List for a Tree. It leaves out all that is hidden, which is
// where tools such as rsync keep a file until it is complete.
func Walk(ctx context.Context, tree Tree, found func(File) bool) error {
	top, err := tree.Stat("")
	if err != nil {
		return err
	}
	if !top.IsDir() {
		found(carFile("", top))
		return nil
	}
	for folders := []string{""}; len(folders) > 0 && ctx.Err() == nil; folders = folders[1:] {
		entries, err := tree.ReadDir(folders[0])
		switch {
		case err == nil:
		case folders[0] == "" || !isFilesOwn(err):
			return err
		case errors.Is(err, fs.ErrPermission) && !found(File{Name: folders[0], Fault: err}):
			return nil
		}
		for _, entry := range entries {
			file := File{Name: path.Join(folders[0], entry.Name())}
			switch {
			case strings.HasPrefix(entry.Name(), "."), entry.Name() == "lost+found":
				continue
			case entry.IsDir():
				folders = append(folders, file.Name)
				continue
			case IsCAR(file.Name):
				if file, err = statCAR(tree, file.Name, entry); err != nil {
					return err
				}
			}
			if !found(file) {
				return nil
			}
		}
	}
	return ctx.Err()
}

// isFilesOwn reports whether an error is about one file, and not about the place.
func isFilesOwn(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

func statCAR(tree Tree, name string, entry fs.DirEntry) (File, error) {
	info, err := entry.Info()
	if entry.Type() == fs.ModeSymlink {
		info, err = tree.Stat(name)
	}
	switch {
	case err == nil:
		return carFile(name, info), nil
	case isFilesOwn(err), entry.Type() == fs.ModeSymlink:
		return File{Name: name, Fault: err}, nil
	}
	return File{}, err
}

func carFile(name string, info fs.FileInfo) File {
	if !info.Mode().IsRegular() { // opening a pipe would hang
		return File{Name: name, Fault: errors.New("not a regular file")}
	}
	return File{Name: name, CAR: true, Size: info.Size(), Version: fmt.Sprint(info.ModTime().UnixNano(), info.Mode())}
}
