package dag

import (
	"bytes"

	"github.com/ipfs/go-cid"
	"github.com/ipld/go-ipld-prime/codec"
	"github.com/ipld/go-ipld-prime/codec/cbor"
	"github.com/ipld/go-ipld-prime/codec/dagcbor"
	"github.com/ipld/go-ipld-prime/codec/dagjson"
	"github.com/ipld/go-ipld-prime/codec/json"
	"github.com/ipld/go-ipld-prime/datamodel"
	cidlink "github.com/ipld/go-ipld-prime/linking/cid"
	"github.com/ipld/go-ipld-prime/node/basicnode"
	"github.com/ipld/go-ipld-prime/traversal"
)

// The codecs of plain JSON and CBOR, for which go-cid has no names.
const (
	CodecJSON = 0x0200
	CodecCBOR = 0x51
)

var documentCodecs = map[uint64]codec.Decoder{
	cid.DagCBOR: dagcbor.Decode,
	cid.DagJSON: dagjson.Decode,
	CodecCBOR:   cbor.Decode,
	CodecJSON:   json.Decode,
}

func parseDocument(c cid.Cid, data []byte) (datamodel.Node, error) {
	builder := basicnode.Prototype.Any.NewBuilder()
	if err := documentCodecs[c.Type()](builder, bytes.NewReader(data)); err != nil {
		return nil, malformed(c, "cannot be decoded: %v", err)
	}
	return builder.Build(), nil
}

// DocumentAsJSON returns the block of a Document as DAG-JSON.
func DocumentAsJSON(c cid.Cid, data []byte) ([]byte, error) {
	document, err := parseDocument(c, data)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := dagjson.Encode(document, &text); err != nil {
		return nil, malformed(c, "cannot be written as DAG-JSON: %v", err)
	}
	return text.Bytes(), nil
}

// readLinks fills in the links of a Document.
func (n *Node) readLinks(c cid.Cid) error {
	if c.Type() == CodecJSON || c.Type() == CodecCBOR {
		return nil
	}
	document, err := parseDocument(c, n.Data)
	if err != nil {
		return err
	}
	links, err := traversal.SelectLinks(document)
	if err != nil || len(links) > maxLinks {
		return malformed(c, "has more than %d links, or some that cannot be read", maxLinks)
	}
	n.Links = make([]Link, len(links))
	for i, link := range links {
		n.Links[i].CID = link.(cidlink.Link).Cid
	}
	return nil
}

// descend follows path within a document, until it comes to a link or the
// path ends or leads nowhere. It returns the link, if it came to one, and how
// many segments it could follow.
func descend(c cid.Cid, data []byte, path []string) (next cid.Cid, followed int, err error) {
	value, err := parseDocument(c, data)
	if err != nil {
		return cid.Undef, 0, err
	}
	for i, segment := range path {
		if value, err = value.LookupBySegment(datamodel.PathSegmentOfString(segment)); err != nil {
			return cid.Undef, i, nil
		}
		if link, err := value.AsLink(); err == nil {
			return link.(cidlink.Link).Cid, i + 1, nil
		}
	}
	return cid.Undef, len(path), nil
}
