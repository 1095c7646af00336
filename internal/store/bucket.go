package store

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"path"
	"strings"
)

// A Bucket is the part of a bucket that a URL names: all objects below a prefix,
// or the one that has its name.
type Bucket struct {
	Scheme, Name string
	// Prefix has no slash at either end.
	Prefix string
	Naming Naming
}

// BucketAt reads scheme://bucket/prefix?keyTransform=….
func BucketAt(u *url.URL) (Bucket, error) {
	naming, err := KeyTransform(u.Query().Get("keyTransform"))
	return Bucket{u.Scheme, u.Host, path.Clean("/" + u.Path)[1:], naming}, err
}

// Object returns the name in the bucket of a Place's file.
func (b Bucket) Object(file string) string {
	if b.Prefix == "" || file == "" {
		return b.Prefix + file
	}
	return b.Prefix + "/" + file
}

func (b Bucket) url(folder, transform string) string {
	u := url.URL{Scheme: b.Scheme, Host: b.Name, Path: strings.TrimSuffix(path.Join("/", b.Prefix, folder), "/")}
	if transform != "default" {
		u.RawQuery = "keyTransform=" + transform
	}
	return u.String()
}

// Objects is what listing needs of a bucket's service. Its Files have their
// names in the bucket.
type Objects interface {
	// Describe returns one object. It needs no right to list.
	Describe(ctx context.Context, object string) (File, error)
	// Page returns some of the objects whose names begin with prefix, and the
	// token for more, if there are any.
	Page(ctx context.Context, prefix, token string) (objects []File, next string, err error)
}

// List is Place.List for a bucket.
func (b Bucket) List(ctx context.Context, service Objects, found func(File) bool) error {
	if IsCAR(path.Base(b.Prefix)) {
		file, err := service.Describe(ctx, b.Prefix)
		if err == nil {
			found(File{CAR: true, Size: file.Size, Version: file.Version})
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	prefix := strings.TrimPrefix(b.Prefix+"/", "/")
	for token := ""; ; {
		objects, next, err := service.Page(ctx, prefix, token)
		if err != nil {
			return err
		}
		for _, file := range objects {
			file.Name = strings.TrimPrefix(file.Name, prefix)
			if file.CAR = IsCAR(file.Name); !found(file) {
				return nil
			}
		}
		switch next {
		case "":
			return nil
		case token:
			return errors.New("the listing repeats a page")
		}
		token = next
	}
}
