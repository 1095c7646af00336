package upstream

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const maxS3Listing = 2 << 20 // a page of 1,000 names

// emptyFolder is a block that Kubo puts into every datastore.
var emptyFolder = cid.MustParse("QmUNLLsPACCz1vLxQVkXqqLX5R1X345qqfHbsf67hvA3Nn")

// Check finds a block in the bucket and reads it. The error wraps
// block.ErrNotFound if the bucket answers, but has none where they are sought.
func (s *S3Store) Check(ctx context.Context) error {
	_, err := s.Get(ctx, emptyFolder)
	if !errors.Is(err, block.ErrNotFound) && !errors.Is(err, errS3Denied) {
		return err
	}
	// Nearly all names of blocks begin so, and other objects may fill a page.
	for _, start := range []string{"CIQ", ""} {
		objects, listErr := s.list(ctx, s.bucket.prefix+start)
		if errors.Is(listErr, errS3Denied) {
			return fmt.Errorf("%w; nor may the bucket be listed, so %w", err, ErrUnproven)
		} else if listErr != nil {
			return fmt.Errorf("listing the bucket: %w", listErr)
		}
		if c, found := s.bucket.firstBlock(objects); found {
			_, err := s.Get(ctx, c)
			return err
		}
		if start == "" {
			err = fmt.Errorf("%w: %s", block.ErrNotFound, s.bucket.adviceFor(objects))
		}
	}
	return err
}

// list returns the first page of the objects whose names begin with prefix.
func (s *S3Store) list(ctx context.Context, prefix string) ([]string, error) {
	query := "?list-type=2&prefix=" + strings.ReplaceAll(url.QueryEscape(prefix), "+", "%20")
	res, err := s.send(ctx, http.MethodGet, s.bucket.root+query, nil)
	if errors.Is(err, block.ErrNotFound) {
		return nil, statusError(http.StatusNotFound) // no bucket says so without a reason
	} else if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	var page struct {
		XMLName xml.Name `xml:"ListBucketResult"`
		Keys    []string `xml:"Contents>Key"`
	}
	if xml.NewDecoder(io.LimitReader(res.Body, maxS3Listing)).Decode(&page) != nil {
		return nil, errors.New("the answer is not S3's")
	}
	return page.Keys, nil
}

// firstBlock finds among objects one that is where b would look for it.
func (b s3Bucket) firstBlock(objects []string) (cid.Cid, bool) {
	for _, object := range objects {
		if c, ok := s3BlockIn(object); ok && object == b.object(block.Key(c)) {
			return c, true
		}
	}
	return cid.Undef, false
}

// adviceFor says which URL would find the blocks among objects.
func (b s3Bucket) adviceFor(objects []string) string {
	for _, object := range objects {
		c, ok := s3BlockIn(object)
		if !ok {
			continue
		}
		for _, transform := range []string{"suffix", "next-to-last/2", "default"} {
			if prefix, ok := strings.CutSuffix("/"+object, "/"+s3KeyTransforms[transform](flatfsName(block.Key(c)))); ok {
				found := url.URL{Scheme: "s3", Host: b.name, Path: prefix}
				if transform != "default" {
					found.RawQuery = "keyTransform=" + transform
				}
				return "the blocks are at " + found.String()
			}
		}
	}
	return "no object under the prefix is a block"
}

func s3BlockIn(object string) (cid.Cid, bool) {
	hash, err := flatfsEncoding.DecodeString(path.Base(strings.TrimSuffix(object, "/data")))
	if err != nil {
		return cid.Undef, false
	}
	c, err := cid.Cast(cid.NewCidV1(cid.Raw, hash).Bytes())
	if err != nil {
		return cid.Undef, false
	}
	_, inline := block.Inline(c)
	return c, !inline && block.Check(c) == nil
}
