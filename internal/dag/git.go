package dag

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"strings"

	"github.com/ipfs/go-cid"
	"github.com/ipld/go-ipld-prime/datamodel"
	"github.com/ipld/go-ipld-prime/fluent/qp"
	cidlink "github.com/ipld/go-ipld-prime/linking/cid"
	"github.com/ipld/go-ipld-prime/node/basicnode"
	"github.com/multiformats/go-multihash"
)

const gitHashSize = 20

// decodeGit reads the links of a Git object, under the names that paths have in
// Kubo, and nothing else. go-ipld-git fails on commits that are signed with SSH,
// and prints the lines that it does not know.
func decodeGit(to datamodel.NodeAssembler, r io.Reader) error {
	object, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	head, body, _ := bytes.Cut(object, []byte{0})
	kind, _, _ := bytes.Cut(head, []byte(" "))
	node, err := qp.BuildMap(basicnode.Prototype.Any, -1, func(m datamodel.MapAssembler) {
		switch string(kind) {
		case "blob":
		case "tree":
			assembleGitTree(m, body)
		case "commit", "tag":
			assembleGitHeaders(m, string(body))
		default:
			panic(errors.New("not a Git object")) // which is how qp takes errors
		}
	})
	if err != nil {
		return err
	}
	return to.AssignNode(node)
}

// assembleGitTree reads entries of a mode, a space, a name, a zero and a hash.
func assembleGitTree(m datamodel.MapAssembler, entries []byte) {
	for len(entries) > 0 {
		head, rest, _ := bytes.Cut(entries, []byte{0})
		_, name, _ := bytes.Cut(head, []byte(" "))
		hash := rest[:min(len(rest), gitHashSize)]
		qp.MapEntry(m, string(name), gitField("hash", hash))
		entries = rest[len(hash):]
	}
}

func assembleGitHeaders(m datamodel.MapAssembler, text string) {
	headers, _, _ := strings.Cut(text, "\n\n")
	var parents, mergeTags []qp.Assemble
	for line := range strings.SplitSeq(headers, "\n") {
		name, value, _ := strings.Cut(line, " ")
		hash, _ := hex.DecodeString(strings.TrimPrefix(value, "object ")) // gitLink checks it
		switch name {
		case "tree", "object":
			qp.MapEntry(m, name, gitLink(hash))
		case "parent":
			parents = append(parents, gitLink(hash))
		case "mergetag":
			mergeTags = append(mergeTags, gitField("object", hash))
		}
	}
	qp.MapEntry(m, "parents", listOf(parents))
	qp.MapEntry(m, "mergetag", listOf(mergeTags))
}

func gitLink(hash []byte) qp.Assemble {
	if len(hash) != gitHashSize {
		panic(errors.New("a Git object has a broken hash"))
	}
	encoded, _ := multihash.Encode(hash, multihash.SHA1) // which never fails
	return qp.Link(cidlink.Link{Cid: cid.NewCidV1(cid.GitRaw, encoded)})
}

func gitField(name string, hash []byte) qp.Assemble {
	return qp.Map(1, func(m datamodel.MapAssembler) { qp.MapEntry(m, name, gitLink(hash)) })
}

func listOf(items []qp.Assemble) qp.Assemble {
	return qp.List(int64(len(items)), func(l datamodel.ListAssembler) {
		for _, item := range items {
			qp.ListEntry(l, item)
		}
	})
}
