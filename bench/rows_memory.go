package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"path"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/testbed"
)

// allowedMiB is the rule in docs/limits.md, with the default settings.
func allowedMiB(responses, blockSize int) target {
	return atMost(1.5 * float64((256+256+32)*mib+responses*(blockSize+128*kib)) / mib)
}

// memory gives each case a new process. In the first, 6,000 clients ask over 6 s
// for the cached listing of a folder of 4,500 entries, and read nothing. Each of
// the others is one request, for content made to be costly.
func memory(s *scene) {
	s.part("memory/listing", func(s *scene) {
		k := newStock()
		folder := item{path: path.Dir(k.folder()[0].path) + "/", verify: discard}
		v := s.start(s.plainOrigin(k.Content))
		check(s.download(v, folder).err)
		conns := make([]net.Conn, 6000)
		for i := range conns {
			conns[i] = s.stall(v, folder, 0)
			s.sleep(time.Millisecond)
		}
		s.sleep(3 * time.Second)
		s.report(figure{what: "stalled listings: peak resident memory", value: v.peakMiB(), unit: " MiB", target: allowedMiB(len(conns), 256*kib),
			note: fmt.Sprintf("%d had begun", begun(conns, "200"))})
	})
	s.part("memory/bombs", func(s *scene) {
		const pad = block.MaxSize - kib
		k := newStock()
		var distinct []testbed.Node
		for range 400 {
			distinct = append(distinct, k.padded(64, pad))
		}
		maps := slices.Concat([]byte{0x9a, 0, 0x1f, 0, 0}, bytes.Repeat([]byte{0xa0}, 0x1f0000))
		for _, c := range []struct{ what, path string }{
			{"1,000 × 1,000 links to a padded block", k.levels(distinct[0], 1000, 1000).CID.String()},
			{"400 padded blocks", k.padded(0, 0, distinct...).CID.String()},
			{"an empty file of 40,000³ links", k.levels(k.padded(0, 0), 40_000, 40_000, 40_000).CID.String()},
			{"a path into two million maps", k.Put(cid.DagCBOR, maps).String() + "/none"},
		} {
			s.with(s.who, func(s *scene) {
				v := s.start(s.plainOrigin(k.Content))
				a := s.get(v.URL, item{path: "/ipfs/" + c.path, verify: discard}, 5*time.Second)
				s.report(figure{what: c.what + ": time", value: a.took.Seconds(), unit: " s", target: atMost(2), note: fmt.Sprintf("%.40v", a.err)})
				s.report(figure{what: c.what + ": peak resident memory", value: v.peakMiB(), unit: " MiB", target: allowedMiB(1, block.MaxSize)})
			})
		}
	})
}

func discard(body io.Reader) error {
	_, err := io.Copy(io.Discard, body)
	return err
}

// padded makes a file of so many bytes and then parts, in a block that has a
// field of padding as well.
func (k *stock) padded(own, padding int, parts ...testbed.Node) testbed.Node {
	data, file := protowire.AppendBytes([]byte{0x08, 0x02, 0x12}, k.bytes(own)), testbed.Node{Size: int64(own)}
	var links []testbed.ProtoLink
	for _, part := range parts {
		data = protowire.AppendVarint(append(data, 0x20), uint64(part.Size))
		links, file.Size = append(links, testbed.ProtoLink{CID: part.CID}), file.Size+part.Size
	}
	file.CID = k.Proto(protowire.AppendBytes(append(data, 0x7a), make([]byte, padding)), links...)
	return file
}

// levels stacks nodes that each link so many times to the one below.
func (k *stock) levels(base testbed.Node, widths ...int) testbed.Node {
	for _, width := range widths {
		base = k.padded(0, 0, slices.Repeat([]testbed.Node{base}, width)...)
	}
	return base
}
