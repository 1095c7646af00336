package file

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// CheckFlatfs opens the blocks of the shard that changed last. Kubo writes each
// block for its own user alone, so a chmod lets others read only the older ones.
func (p *place) CheckFlatfs(marker string) error {
	dir := filepath.Dir(p.path(marker))
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var shards []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() && entry.Name()[0] != '.' && entry.Name() != "lost+found" {
			shards = append(shards, info)
		}
	}
	slices.SortFunc(shards, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, shard := range shards {
		opened, err := openAll(filepath.Join(dir, shard.Name()))
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; Kubo lets only its own user read blocks, so run as that user, or use its gateway", err)
		} else if err != nil || opened > 0 {
			return err
		}
	}
	return nil
}

func openAll(dir string) (opened int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".data" {
			continue
		}
		if file, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
			file.Close()
			opened++
		} else if !errors.Is(err, fs.ErrNotExist) { // Kubo may be collecting garbage
			return opened, err
		}
	}
	return opened, err
}
