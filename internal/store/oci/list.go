package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	spec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"

	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/web"
)

const (
	carType = "application/vnd.ipld.car"

	tagsAtOnce   = 8
	maxManifest  = 4 << 20
	maxManifests = 64 // below one tag, through its indexes
	maxTitle     = 200
)

var errEnough = errors.New("enough")

// manifests hold the CARs below each manifest of the latest listing, so that the
// next costs a HEAD for each tag. Registries count the GETs.
type manifests struct {
	mu   sync.Mutex // held for a whole listing
	cars map[digest.Digest][]store.File
}

// List implements store.Place. A file is named title@digest.
func (p *Place) List(ctx context.Context, found func(store.File) bool) error {
	p.manifests.mu.Lock()
	defer p.manifests.mu.Unlock()
	l := &listing{Place: p, found: found, seen: map[digest.Digest][]store.File{}}
	var err error
	if tag := p.repository.Reference.Reference; tag != "" {
		err = l.tag(ctx, tag)
	} else {
		err = p.repository.Tags(ctx, "", func(tags []string) error { return l.page(ctx, tags) })
	}
	if err == nil || errors.Is(err, errEnough) {
		p.manifests.cars = l.seen
		return nil
	}
	if err = explain(err); errors.Is(err, web.StatusError(http.StatusNotFound)) {
		return fmt.Errorf("%w: the registry has no such repository or tag", err)
	}
	return err
}

type listing struct {
	*Place
	mu    sync.Mutex
	found func(store.File) bool
	seen  map[digest.Digest][]store.File
}

func (l *listing) page(ctx context.Context, tags []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(tagsAtOnce)
	for _, tag := range tags {
		group.Go(func() error {
			if err := l.tag(ctx, tag); !errors.Is(err, errdef.ErrNotFound) { // it has just been deleted
				return err
			}
			return nil
		})
	}
	return group.Wait()
}

func (l *listing) tag(ctx context.Context, tag string) error {
	manifest, err := l.repository.Resolve(ctx, tag)
	if err != nil {
		return err
	}
	cars, known := l.manifests.cars[manifest.Digest]
	if !known {
		if cars, err = l.carsBelow(ctx, manifest); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen[manifest.Digest] = cars
	// The tag itself counts towards the bounds of a listing, and shows its progress.
	for _, file := range slices.Concat(cars, []store.File{{Name: ":" + tag}}) {
		if !l.found(file) {
			return errEnough
		}
	}
	return nil
}

// carsBelow returns the CARs of a manifest, or of those in an index.
func (l *listing) carsBelow(ctx context.Context, top spec.Descriptor) (cars []store.File, err error) {
	queue := []spec.Descriptor{top}
	for i := 0; i < min(len(queue), maxManifests); i++ {
		if queue[i].Size > maxManifest || queue[i].Digest.Validate() != nil {
			continue
		}
		text, err := content.FetchAll(ctx, l.repository.Manifests(), queue[i])
		if errors.Is(err, errdef.ErrNotFound) && i > 0 { // a mirror may keep only some platforms
			continue
		} else if err != nil {
			return nil, err
		}
		var manifest struct{ Layers, Manifests []spec.Descriptor }
		if json.Unmarshal(text, &manifest) != nil {
			continue
		}
		queue = append(queue, manifest.Manifests...)
		for _, layer := range manifest.Layers {
			if file, ok := carIn(layer); ok {
				cars = append(cars, file)
			}
		}
	}
	return cars, nil
}

func carIn(layer spec.Descriptor) (store.File, bool) {
	title := path.Base("/" + layer.Annotations[spec.AnnotationTitle])
	mediaType, _, _ := strings.Cut(layer.MediaType, ";")
	file := store.File{Name: fmt.Sprintf("%.*s@%s", maxTitle, strings.Trim(title, "/"), layer.Digest), CAR: true, Size: layer.Size}
	return file, (mediaType == carType || store.IsCAR(title)) && layer.Digest.Validate() == nil
}
