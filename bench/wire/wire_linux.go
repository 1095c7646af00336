package wire

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	tunPath = "/dev/net/tun"
	// marker tells a process that Isolate started it.
	marker = "SLUICE_BENCH_ISOLATED"
)

// Isolate has cmd start in a network namespace of its own, where it must call
// Enter. It fails on a machine that cannot lay a wire.
func Isolate(cmd *exec.Cmd) error {
	tun, err := os.OpenFile(tunPath, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	_ = tun.Close()
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	trial := exec.Command("ip", "link", "set", "lo", "up")
	trial.SysProcAttr = attr
	if err := trial.Run(); err != nil {
		return fmt.Errorf("ip in a network namespace: %w", err)
	}
	cmd.SysProcAttr, cmd.Env = attr, append(cmd.Environ(), marker+"=1")
	return nil
}

var entered bool

// Enter reports whether Isolate started this process, and if so makes its
// namespace ready.
func Enter() (bool, error) {
	if os.Getenv(marker) == "" {
		return false, nil
	}
	// Only in a new namespace is loopback down.
	if lo, err := net.InterfaceByName("lo"); err != nil || lo.Flags&net.FlagUp != 0 {
		return false, errors.New(marker + " is set, but the network namespace is not new")
	}
	err := errors.Join(
		ip("link set lo up"),
		sysctl("tcp_no_metrics_save", "1"),        // each connection starts cold
		sysctl("tcp_rmem", "4096 131072 6291456"), // as most kernels have it
	)
	entered = err == nil
	return entered, err
}

// device makes a TUN device, and routes an address through it.
func device(far netip.Addr, opts Options) (*os.File, error) {
	if !entered {
		return nil, errors.New("a wire needs a network namespace of its own")
	}
	fd, err := unix.Open(tunPath, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	name, err := attach(fd)
	tun := os.NewFile(uintptr(fd), name)
	if err == nil {
		err = errors.Join(
			sysctl("conf/"+name+"/route_localnet", "1"),
			sysctl("conf/"+name+"/rp_filter", "0"),
			ip("addr add 127.0.0.1/32 dev "+name),
			ip("link set "+name+" gso_max_size 32768 txqueuelen 5000 up"),
			// The local table comes first, and gives all of 127/8 to loopback.
			ip(fmt.Sprintf("route add %s dev %s table local src 127.0.0.1 congctl %s", far, name, cmp.Or(opts.Congestion, "cubic"))),
		)
	}
	if err != nil {
		_ = tun.Close()
		return nil, err
	}
	return tun, nil
}

// attach offloads checksums and segmentation: real segments, few system calls.
func attach(fd int) (name string, err error) {
	request, err := unix.NewIfreq("wire%d")
	if err != nil {
		return "", err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return "", err
	}
	return request.Name(), unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4)
}

func ip(args string) error {
	if output, err := exec.Command("ip", strings.Fields(args)...).CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w: %s", args, err, output)
	}
	return nil
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0)
}
