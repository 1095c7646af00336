package testbed

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These ports lie below those that the system picks from for a listener on port
// 0 and for outgoing connections, so none of those can take one meanwhile.
const firstDeadPort, firstFreePort, endOfPorts = 19_000, 20_000, 32_000

var handedOut sync.Map

// FreeAddr returns a loopback address to listen on, never the same one twice.
func FreeAddr() string { return unusedAddr(firstFreePort, endOfPorts) }

// DeadAddr returns a loopback address that refuses connections, and goes on
// doing so: FreeAddr gives it to no test, in this process or another.
func DeadAddr() string { return unusedAddr(firstDeadPort, firstFreePort) }

func unusedAddr(first, end int) string {
	for range end - first {
		addr := "127.0.0.1:" + strconv.Itoa(first+rand.IntN(end-first))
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
