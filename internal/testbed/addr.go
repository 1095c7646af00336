package testbed

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These ports lie below those that the system picks from for a listener on port
// 0 and for outgoing connections, so none of those can take one meanwhile.
const firstPort, portCount = 20_000, 12_000

var handedOut sync.Map

// FreeAddr returns a loopback address that nothing listens on, never the same
// one twice.
func FreeAddr() string {
	for range portCount {
		addr := "127.0.0.1:" + strconv.Itoa(firstPort+rand.IntN(portCount))
		if _, used := handedOut.LoadOrStore(addr, true); used {
			continue
		}
		if listener, err := net.Listen("tcp", addr); err == nil {
			_ = listener.Close()
			return addr
		}
	}
	panic("no free port on loopback")
}
