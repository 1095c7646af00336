package stores

import (
	"bytes"

	"github.com/ipfs/go-cid"
	car "github.com/ipld/go-car/v2"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

// CAR returns a CARv1 of root and all below it, which content must have.
func CAR(content *testbed.Content, root cid.Cid) []byte {
	var out bytes.Buffer
	if err := content.WriteCAR(&out, root); err != nil {
		panic(err)
	}
	return out.Bytes()
}

// Indexed returns a sound CARv1 as a CARv2, with the index that go-car writes.
func Indexed(v1 []byte, options ...car.Option) []byte {
	out := bytes.NewBuffer(make([]byte, 0, len(v1)+len(v1)/64))
	if err := car.WrapV1(bytes.NewReader(v1), out, options...); err != nil {
		panic(err)
	}
	return out.Bytes()
}
