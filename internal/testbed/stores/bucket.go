package stores

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// pageSize is small, so that any listing has pages.
const pageSize = 2

// A GoogleBucket answers objects.get and objects.list of Cloud Storage's JSON API
// for a bucket named "bucket", and refuses parameters that they do not have.
type GoogleBucket struct {
	mu      sync.Mutex
	objects map[string]object
	writes  int64
}

type object struct {
	Name       string `json:"name"`
	Size       int    `json:"size,string"`
	Generation int64  `json:"generation,string"`
	data       []byte
}

// Put stores an object.
func (b *GoogleBucket) Put(name string, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.writes++; b.objects == nil {
		b.objects = map[string]object{}
	}
	b.objects[name] = object{name, len(data), b.writes, data}
}

func (b *GoogleBucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	objects := maps.Clone(b.objects)
	b.mu.Unlock()
	mux := http.NewServeMux()
	handle := func(pattern string, parameters []string, serve func(*http.Request)) {
		mux.HandleFunc(pattern, func(_ http.ResponseWriter, r *http.Request) {
			for name := range r.URL.Query() {
				if !slices.Contains(parameters, name) || r.Method != http.MethodGet {
					http.Error(w, "not in the API", http.StatusBadRequest)
					return
				}
			}
			serve(r)
		})
	}
	handle("GET /storage/v1/b/bucket/o/{object}", []string{"alt", "fields"}, func(r *http.Request) {
		switch found, ok := objects[r.PathValue("object")]; {
		case !ok:
			http.NotFound(w, r)
		case r.FormValue("alt") == "media":
			w.Header().Set("Content-Type", "application/octet-stream")
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(found.data))
		default:
			_ = json.NewEncoder(w).Encode(found)
		}
	})
	handle("GET /storage/v1/b/bucket/o", []string{"prefix", "pageToken", "fields"}, func(r *http.Request) {
		var page struct {
			Items []object `json:"items,omitempty"`
			Next  string   `json:"nextPageToken,omitempty"`
		}
		for _, name := range slices.Sorted(maps.Keys(objects)) {
			switch {
			case !strings.HasPrefix(name, r.FormValue("prefix")), name < r.FormValue("pageToken"):
			case len(page.Items) < pageSize:
				page.Items = append(page.Items, objects[name])
			case page.Next == "":
				page.Next = name
			}
		}
		_ = json.NewEncoder(w).Encode(page)
	})
	mux.ServeHTTP(w, r)
}
