package upstream

import (
	"encoding/base32"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-gateway/sluice/block"
)

const (
	flatfsMarker   = "SHARDING"
	flatfsVersion  = "/repo/flatfs/shard/v1/"
	flatfsMaxWidth = 32
)

var flatfsEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// flatfsName is the name of a block in Kubo's datastores, on disk and in S3.
func flatfsName(key string) string { return flatfsEncoding.EncodeToString([]byte(key)) }

// A flatfs is Kubo's folder of blocks: one file each, in a subfolder that is
// named after a few letters of the file's name.
type flatfs struct {
	dir   string
	shard func(name string) string
}

func flatfsOpen(dir string) (*flatfs, error) {
	path := filepath.Join(dir, flatfsMarker)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	shard := flatfsShardFunc(strings.TrimSpace(string(text)))
	if shard == nil {
		return nil, fmt.Errorf("%s: %.80q is not a known layout such as %snext-to-last/2", path, text, flatfsVersion)
	}
	return &flatfs{dir: dir, shard: shard}, nil
}

// flatfsShardFunc returns nil for a layout that it does not know. No name of a
// safe multihash is so short that it needs the padding that Kubo would add.
func flatfsShardFunc(layout string) func(string) string {
	rest, known := strings.CutPrefix(layout, flatfsVersion)
	kind, number, _ := strings.Cut(rest, "/")
	width, err := strconv.Atoi(number)
	if !known || err != nil || width < 1 || width > flatfsMaxWidth {
		return nil
	}
	switch kind {
	case "prefix":
		return func(name string) string { return name[:width] }
	case "suffix":
		return func(name string) string { return name[len(name)-width:] }
	case "next-to-last":
		return func(name string) string { return name[len(name)-width-1 : len(name)-1] }
	}
	return nil
}

func (f *flatfs) locate(key string) (fileExtent, error) {
	name := flatfsName(key)
	path := filepath.Join(f.dir, f.shard(name), name+".data")
	info, err := os.Stat(path)
	switch {
	case err == nil:
		return fileExtent{path: path, size: info.Size()}, nil
	case !errors.Is(err, fs.ErrNotExist):
		return fileExtent{}, err
	case !fileExists(filepath.Join(f.dir, flatfsMarker)): // an unmounted disk is no miss
		return fileExtent{}, errors.New("the folder of blocks is gone")
	}
	return fileExtent{}, block.ErrNotFound
}

// check opens the blocks of the shard that changed last. Kubo writes each block
// for its own user alone, so a chmod lets others read only the older ones.
func (f *flatfs) check() error {
	entries, err := os.ReadDir(f.dir)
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
		opened, err := flatfsOpenAll(filepath.Join(f.dir, shard.Name()))
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; Kubo lets only its own user read blocks, so run as that user, or use its gateway", err)
		} else if err != nil || opened > 0 {
			return err
		}
	}
	return nil
}

func flatfsOpenAll(dir string) (opened int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".data" {
			continue
		}
		if err := canOpen(filepath.Join(dir, entry.Name())); err == nil {
			opened++
		} else if !errors.Is(err, fs.ErrNotExist) { // Kubo may be collecting garbage
			return opened, err
		}
	}
	return opened, err
}
