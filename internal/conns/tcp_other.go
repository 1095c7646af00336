//go:build !linux

package conns

import "net"

// stateOf knows nothing but on Linux. Elsewhere the probes find silent connections.
func stateOf(net.Conn) tcpState { return tcpState{} }
