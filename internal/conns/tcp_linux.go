package conns

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// stateOf asks the kernel about c. It gives the zero state for anything but TCP.
func stateOf(c net.Conn) (state tcpState) {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return state
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				state = tcpState{time.Duration(info.Rtt) * time.Microsecond, info.Retransmits > 0}
			}
		})
	}
	return state
}
