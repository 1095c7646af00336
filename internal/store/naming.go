package store

import (
	"cmp"
	"encoding/base32"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
)

const (
	flatfsMarker   = "SHARDING"
	flatfsVersion  = "/repo/flatfs/shard/v1/"
	flatfsMaxWidth = 32
)

var nameEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// A Naming gives the file for a block's name in Kubo's datastores, which is its
// multihash in base32.
type Naming func(name string) string

// File returns the file of the block with a key.
func (n Naming) File(key string) string { return n(nameEncoding.EncodeToString([]byte(key))) }

// holds returns the block that a file is, if it is where n would look for it.
func (n Naming) holds(file string) (cid.Cid, bool) {
	c, ok := blockIn(file)
	return c, ok && file == n.File(block.Key(c))
}

// blockIn returns the block that a file is named after, under any Naming.
func blockIn(file string) (cid.Cid, bool) {
	hash, err := nameEncoding.DecodeString(path.Base(strings.TrimSuffix(strings.TrimSuffix(file, "/data"), ".data")))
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

// keyTransforms are the Namings of objects in a bucket, as the builds of
// go-ds-s3 that shard their keys call them.
var keyTransforms = map[string]Naming{
	"default":        func(name string) string { return name },
	"suffix":         func(name string) string { return name + "/data" },
	"next-to-last/2": func(name string) string { return name[len(name)-3:len(name)-1] + "/" + name },
}

// KeyTransform returns the Naming for the keyTransform in a bucket's URL.
func KeyTransform(name string) (Naming, error) {
	if naming := keyTransforms[cmp.Or(name, "default")]; naming != nil {
		return naming, nil
	}
	return nil, errors.New("keyTransform is default, suffix or next-to-last/2")
}

// flatfsNaming is that of Kubo's folder of blocks, whose marker gives its layout:
// each file is in a subfolder that is named after a few letters of its name. No
// name of a safe multihash is so short that it needs the padding Kubo would add.
func flatfsNaming(dir, layout string) (Naming, error) {
	rest, known := strings.CutPrefix(strings.TrimSpace(layout), flatfsVersion)
	kind, number, _ := strings.Cut(rest, "/")
	width, err := strconv.Atoi(number)
	shard := map[string]func(string) string{
		"prefix":       func(name string) string { return name[:width] },
		"suffix":       func(name string) string { return name[len(name)-width:] },
		"next-to-last": func(name string) string { return name[len(name)-width-1 : len(name)-1] },
	}[kind]
	if !known || shard == nil || err != nil || width < 1 || width > flatfsMaxWidth {
		return nil, fmt.Errorf("%s: %.80q is not a known layout such as %snext-to-last/2", flatfsMarker, layout, flatfsVersion)
	}
	return func(name string) string { return path.Join(dir, shard(name), name+".data") }, nil
}
