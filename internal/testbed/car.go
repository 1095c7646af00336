package testbed

import (
	"encoding/binary"
	"io"

	"github.com/ipfs/go-cid"
)

// WriteCAR writes root and all that its dag-pb links reach as a CARv1.
func (s *Content) WriteCAR(w io.Writer, root cid.Cid) error {
	found := everything(root).collect(s.Block)
	if found.err != nil {
		return found.err
	}
	if _, err := w.Write(carHeader(root)); err != nil {
		return err
	}
	for _, section := range found.sections {
		if _, err := w.Write(append(section.prefix(), section.data...)); err != nil {
			return err
		}
	}
	return nil
}

// carHeader returns {"roots": [root], "version": 1} in DAG-CBOR, after its length.
func carHeader(root cid.Cid) []byte {
	header := []byte("\xa2\x65roots\x81\xd8\x2a")
	if n := byte(root.ByteLen() + 1); n < 24 {
		header = append(header, 0x40+n, 0)
	} else {
		header = append(header, 0x58, n, 0)
	}
	header = append(append(header, root.Bytes()...), "\x67version\x01"...)
	return append(binary.AppendUvarint(nil, uint64(len(header))), header...)
}

// prefix returns what goes before a block's bytes in a CAR.
func (s section) prefix() []byte {
	return append(binary.AppendUvarint(nil, uint64(s.cid.ByteLen()+len(s.data))), s.cid.KeyString()...)
}
