package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	checkPatience = 10 * time.Second
	maxChecked    = 10 * firstObjects // files, in search of a block
)

// ErrUnproven is in the error of a check whose answers a working store may give too.
var ErrUnproven = errors.New("nothing shows that it serves any block")

// emptyFolder is a block that Kubo puts into every datastore.
var emptyFolder = cid.MustParse("QmUNLLsPACCz1vLxQVkXqqLX5R1X345qqfHbsf67hvA3Nn")

// Await waits for the first look at the place, and then for its CARs to be
// indexed or to fail. It returns why the place could not be looked at.
func (s *Store) Await(ctx context.Context) error {
	for {
		changed, v := s.changed.wait(), s.view.Load()
		if v.looked && (v.err != nil || !s.shelf.busy()) {
			return v.err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if v.looked {
				return nil
			}
			return ctx.Err()
		}
	}
}

// Fault returns why a file is not served, if there is one.
func (s *Store) Fault() error { return s.shelf.firstFault() }

// Check says what the place holds, or what is wrong with it or with a file in
// it. Its error names the file. It may end while a large CAR is being scanned.
func (s *Store) Check(ctx context.Context) (offers string, err error) {
	scans, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	err = s.Await(scans)
	v, stats := s.view.Load(), s.Stats()
	switch {
	case v.files != nil && stats == Stats{} && (err == nil || s.hidesListing(*v)):
		return "raw blocks", v.files.Check(ctx)
	case err != nil:
		return "", err
	case stats == Stats{}:
		return "no CARs yet", nil
	}
	offers = fmt.Sprintf("%d blocks in %d of %d CARs", stats.Blocks, stats.Served, stats.Served+stats.Indexing+stats.Skipped)
	if err := s.Fault(); err != nil {
		return "", fmt.Errorf("%w; it serves %s", err, offers)
	}
	if stats.Indexing > 0 {
		offers += ", and the rest is being scanned"
	}
	return offers, nil
}

// Check finds a block and reads it. The error wraps block.ErrNotFound if the
// place answers, but has none where they are sought.
func (f *BlockFiles) Check(ctx context.Context) error {
	if place, ok := f.place.(interface{ CheckFlatfs(marker string) error }); ok && f.marker != "" {
		return place.CheckFlatfs(f.marker)
	}
	_, missing := f.Get(ctx, emptyFolder)
	if !errors.Is(missing, block.ErrNotFound) && !errors.Is(missing, ErrDenied) {
		return missing
	}
	found, elsewhere, seen := cid.Undef, "", 0
	err := f.place.List(ctx, func(file File) bool {
		if c, ok := f.naming.holds(file.Name); ok {
			found = c
		} else if _, ok := blockIn(file.Name); ok {
			elsewhere = file.Name
		}
		seen++
		return !found.Defined() && seen < maxChecked && (elsewhere == "" || seen < firstObjects)
	})
	switch {
	case errors.Is(err, ErrDenied):
		return fmt.Errorf("%w; nor may the bucket be listed, so %w", missing, ErrUnproven)
	case err != nil:
		return fmt.Errorf("listing the files: %w", err)
	case found.Defined():
		_, err := f.Get(ctx, found)
		return err
	}
	return fmt.Errorf("%w: %s", block.ErrNotFound, adviceFor(f.place, elsewhere))
}

// adviceFor says which URL would find a block file, whose name may be empty.
func adviceFor(place Place, file string) string {
	bucket, isBucket := place.(inBucket)
	if c, isBlock := blockIn(file); isBlock && isBucket {
		for _, transform := range []string{"suffix", "next-to-last/2", "default"} {
			if folder, ok := strings.CutSuffix("/"+file, "/"+keyTransforms[transform].File(block.Key(c))); ok {
				return "the blocks are at " + bucket.Bucket().url(folder, transform)
			}
		}
	}
	return "nothing under the prefix is a CAR or is a block"
}
