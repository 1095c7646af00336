package upstream_test

import (
	"bytes"
	"encoding/base32"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipfs/go-cid"
	car "github.com/ipld/go-car/v2"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/testbed"
	"github.com/sluice-gateway/sluice/upstream"
)

var fileAbsent = testbed.NewContent().Put(cid.Raw, []byte("nobody has this"))

// fileSample is a DAG with blocks both smaller and larger than what a scan reads at once.
type fileSample struct {
	content *testbed.Content
	root    cid.Cid
	car     []byte
}

func fileNewSample(t testing.TB, seed uint64) fileSample {
	t.Helper()
	content := testbed.NewContent()
	root := content.Dir(map[string]testbed.Node{
		"empty": content.File(nil, testbed.Layout{}),
		"large": content.File(testbed.Random(seed, 50_000), testbed.Layout{Chunk: 20_000}),
		"small": content.File(testbed.Random(seed+1000, 12_000), testbed.Layout{Chunk: 700}),
	}).CID
	var out bytes.Buffer
	if err := content.WriteCAR(&out, root); err != nil {
		t.Fatal(err)
	}
	return fileSample{content, root, out.Bytes()}
}

func (s fileSample) v2(t testing.TB) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := car.WrapV1(bytes.NewReader(s.car), &out); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func (s fileSample) cids() []cid.Cid {
	return append(s.content.Leaves(s.root), s.root, cid.NewCidV0(s.root.Hash()), cid.NewCidV1(cid.Raw, s.root.Hash()))
}

func (s fileSample) wantServedBy(t *testing.T, store upstream.Store) {
	t.Helper()
	for _, c := range s.cids() {
		want, _ := s.content.Block(c)
		got, err := store.Get(t.Context(), c)
		if err = errors.Join(err, store.Stat(t.Context(), c)); err != nil || !bytes.Equal(got.Data(), want) {
			t.Fatalf("%s: got %d bytes and %v, want %d bytes", c, len(got.Data()), err, len(want))
		}
	}
	_, err := store.Get(t.Context(), fileAbsent)
	if statErr := store.Stat(t.Context(), fileAbsent); !errors.Is(err, block.ErrNotFound) || !errors.Is(statErr, block.ErrNotFound) {
		t.Fatalf("an absent block: Get gives %v and Stat %v", err, statErr)
	}
}

func fileWrite(t testing.TB, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func fileOpen(t *testing.T, path string) *upstream.FileStore {
	t.Helper()
	store, err := upstream.OpenFile(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

func fileKuboName(c cid.Cid) string {
	return strings.TrimRight(base32.StdEncoding.EncodeToString(c.Hash()), "=")
}

func TestFileServesEveryKindOfCAR(t *testing.T) {
	sample := fileNewSample(t, 1)
	for name, data := range map[string][]byte{
		"v1":     sample.car,
		"v2":     sample.v2(t),
		"padded": append(bytes.Clone(sample.car), make([]byte, 5000)...),
	} {
		t.Run(name, func(t *testing.T) {
			sample.wantServedBy(t, fileOpen(t, fileWrite(t, t.TempDir(), "any name", data)))
		})
	}
}

func TestFileServesAFolderOfCARsAndIgnoresTheRest(t *testing.T) {
	dir, first, second := t.TempDir(), fileNewSample(t, 1), fileNewSample(t, 2)
	fileWrite(t, dir, "a.car", first.car)
	fileWrite(t, dir, "deeper/B.CAR", second.v2(t))
	for _, name := range []string{"README", "._a.car", ".snapshots/a.car"} {
		fileWrite(t, dir, name, []byte("not a CAR"))
	}
	store := fileOpen(t, dir)
	first.wantServedBy(t, store)
	second.wantServedBy(t, store)
}

func TestFileSaysWhatIsWrongWithAPath(t *testing.T) {
	dir, sample := t.TempDir(), fileNewSample(t, 1)
	for _, test := range []struct{ path, want string }{
		{filepath.Join(dir, "absent.car"), "no such file"},
		{fileWrite(t, dir, "empty.car", nil), "not a CAR"},
		{fileWrite(t, dir, "page.car", []byte("<html>"+strings.Repeat("text ", 100))), "not a CAR"},
		{fileWrite(t, dir, "cut1.car", sample.car[:len(sample.car)-1]), "truncated"},
		{fileWrite(t, dir, "cut2.car", sample.v2(t)[:len(sample.car)/2]), "truncated"},
		{fileWrite(t, dir, "tail.car", append(bytes.Clone(sample.car), 3, 9, 9, 9)), "damaged"},
		{filepath.Dir(fileWrite(t, dir, "pebble/datastore_spec", []byte("{}"))), "no readable flatfs"},
		{filepath.Dir(fileWrite(t, dir, "odd/SHARDING", []byte("/repo/flatfs/shard/v2/prefix/2"))), "not a known layout"},
	} {
		_, err := upstream.OpenFile(test.path)
		if err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), test.path) {
			t.Errorf("%s: got %v, want the path and %q", test.path, err, test.want)
		}
	}
}

func TestFileTellsWrongBytesAndALostFileFromAMiss(t *testing.T) {
	dir, sample := t.TempDir(), fileNewSample(t, 1)
	data, _ := sample.content.Block(sample.root)
	sample.car[bytes.Index(sample.car, data)]++
	path := fileWrite(t, dir, "a.car", sample.car)
	store := fileOpen(t, path)
	if _, err := store.Get(t.Context(), sample.root); !errors.Is(err, block.ErrMismatch) {
		t.Errorf("a changed block: %v", err)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Get(t.Context(), sample.root); err == nil || errors.Is(err, block.ErrNotFound) || strings.Contains(err.Error(), dir) {
		t.Errorf("a deleted file: got %v, want a failure that does not name the folder", err)
	}
}

func TestFileFollowsTheShardingOfAFlatfsFolder(t *testing.T) {
	sample := fileNewSample(t, 1)
	for layout, shard := range map[string]func(string) string{
		"prefix/5":       func(name string) string { return name[:5] },
		"suffix/2":       func(name string) string { return name[53:] },
		"next-to-last/3": func(name string) string { return name[51:54] },
	} {
		t.Run(layout, func(t *testing.T) {
			dir := t.TempDir()
			fileWrite(t, dir, "SHARDING", fmt.Appendf(nil, "/repo/flatfs/shard/v1/%s\n", layout))
			for _, c := range sample.cids() {
				data, _ := sample.content.Block(c)
				fileWrite(t, dir, shard(fileKuboName(c))+"/"+fileKuboName(c)+".data", data)
			}
			store := fileOpen(t, dir)
			sample.wantServedBy(t, store)

			if err := os.RemoveAll(dir); err != nil {
				t.Fatal(err)
			}
			if err := store.Stat(t.Context(), sample.root); err == nil || errors.Is(err, block.ErrNotFound) {
				t.Errorf("a folder that is gone: got %v, want a failure", err)
			}
		})
	}
}

func TestFileServesTheRepositoryOfARunningKubo(t *testing.T) {
	testbed.Program(t, "ipfs")
	kubo, err := testbed.StartKubo(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer kubo.Close()
	repo, sample := fileOpen(t, kubo.Repo), fileNewSample(t, 1)
	if err := kubo.Import(sample.content, sample.root); err != nil {
		t.Fatal(err)
	}
	sample.wantServedBy(t, repo)
	sample.wantServedBy(t, fileOpen(t, filepath.Join(kubo.Repo, "blocks")))
}

func FuzzFileCAR(f *testing.F) {
	content := testbed.NewContent()
	root := content.File([]byte("a file of several blocks"), testbed.Layout{Chunk: 8}).CID
	var out bytes.Buffer
	if err := content.WriteCAR(&out, root); err != nil {
		f.Fatal(err)
	}
	f.Add(out.Bytes())
	f.Add(fileSample{car: out.Bytes()}.v2(f))
	want, _ := content.Block(root)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		store, err := upstream.OpenFile(fileWrite(t, dir, "a.car", data))
		if err != nil {
			return
		}
		defer store.Close()
		if got, err := store.Get(t.Context(), root); err == nil && !bytes.Equal(got.Data(), want) {
			t.Fatalf("got %q", got.Data())
		}
	})
}
