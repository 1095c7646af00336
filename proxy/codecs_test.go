package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

func TestACAROfAnUnknownCodecIsNotPassedOffAsWhole(t *testing.T) {
	w := newWorld(t)
	unknown := w.Put(cid.EthBlock, []byte("may have links"))
	path := "/ipfs/" + unknown.String()
	w.get(501, path+"?format=car").says("dag-scope=block")
	w.ask(http.MethodHead, 501, path+"?format=car")
	w.get(501, path+"/parent")
	w.fails(501, "/ipfs/"+w.Put(cid.DagJSON, fmt.Appendf(nil, `[{"/":"%s"}]`, unknown)).String()+"?format=car", "cannot be read")
	for _, scope := range []string{"block", "entity"} {
		if got := carBlocks(t, w.get(200, path+"?format=car&dag-scope="+scope).Body); !slices.Equal(got, []cid.Cid{unknown}) {
			t.Errorf("dag-scope=%s: got %v", scope, got)
		}
	}
}

func TestTheLinksOfCBORFromOlderEncodersAreFollowed(t *testing.T) {
	w := newWorld(t)
	file := w.text("text")
	for _, number := range []string{"\x18\x01", "\xf9\x7e\x00", "\xf9\x7c\x00", "\x1b\xff\xff\xff\xff\xff\xff\xff\xff"} {
		document := w.Put(cid.DagCBOR, []byte("\x82"+number+"\xd8\x2a\x58\x25\x00"+file.CID.KeyString()))
		path := "/ipfs/" + document.String()
		w.get(200, path+"/1").is("text")
		w.get(200, path, "Accept: text/html").says(file.CID.String())
		if got := carBlocks(t, w.get(200, path+"?format=car").Body); !slices.Equal(got, []cid.Cid{document, file.CID}) {
			t.Errorf("%x: the CAR holds %v", number, got)
		}
	}
}

func TestBrokenGitAndJOSEBlocksGiveNoCAR(t *testing.T) {
	w := newWorld(t)
	for data, codec := range map[string]uint64{
		"tree 9\x00100644 a\x00short": cid.GitRaw, "commit 9\x00tree xyz\n": cid.GitRaw, "other": cid.GitRaw,
		"\xa1\x67payload\x41x": cid.DagJOSE, "\x01": cid.DagJOSE,
	} {
		w.get(500, "/ipfs/"+w.Put(codec, []byte(data)).String()+"?format=car").says("cannot be decoded")
	}
}

// put gives Kubo a block.
func (r *rig) put(t *testing.T, codec, hash, data string) cid.Cid {
	t.Helper()
	path := filepath.Join(t.TempDir(), "block")
	if err := os.WriteFile(path, []byte(data), 0o600); err != nil {
		t.Fatal(err)
	}
	return cid.MustParse(r.run(t, "block", "put", "--cid-codec="+codec, "--mhtype="+hash, path))
}

// compareCodecs follows the links of all the codecs that Kubo knows beside UnixFS.
func (r *rig) compareCodecs(t *testing.T) {
	git := func(kind, format string, args ...any) (cid.Cid, []byte) {
		body := fmt.Sprintf(format, args...)
		c := r.put(t, "git-raw", "sha1", fmt.Sprintf("%s %d\x00%s", kind, len(body), body))
		hash, _ := multihash.Decode(c.Hash())
		return c, hash.Digest
	}
	const who = "A <a@example.com> 1700000000 +0000"
	_, blob := git("blob", "text")
	_, tree := git("tree", "100644 a b\x00%s", blob)
	_, first := git("commit", "tree %x\nauthor %s\ncommitter %[2]s\n\nparent of all\n", tree, who)
	_, second := git("commit", "tree %x\nparent %x\nauthor %s\ncommitter %[3]s\n\nsecond\n", tree, first, who)
	tag, _ := git("tag", "object %x\ntype commit\ntag v1\ntagger %s\n\nv1\n", second, who)
	signed := r.put(t, "dag-jose", "sha3-256", fmt.Sprintf("\xa2\x67payload\x58\x18%s\x6asignatures\x81\xa1\x69signature\x41s", tag.Bytes()))

	for _, path := range []string{"", "/link", "/link/object/parents/0", "/link/object/tree/a%20b/hash"} {
		r.compare(t, http.MethodGet, "/ipfs/"+signed.String()+path+"?format=car")
		r.compare(t, http.MethodGet, "/ipfs/"+signed.String()+path+"?format=raw")
	}
}
