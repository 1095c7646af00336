package conns

import (
	"net"

	"golang.org/x/sys/unix"
)

// retransmitting reports whether TCP's own timeout, which follows the round trip,
// has passed for something sent on c, with no acknowledgement since.
func retransmitting(c net.Conn) (yes bool) {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return false
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			yes = err == nil && info.Retransmits > 0
		})
	}
	return yes
}
