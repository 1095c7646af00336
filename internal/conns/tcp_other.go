//go:build !linux

package conns

import "net"

// retransmitting is known on Linux only. Elsewhere the probes find silent connections.
func retransmitting(net.Conn) bool { return false }
