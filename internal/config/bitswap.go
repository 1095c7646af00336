package config

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"github.com/multiformats/go-multiaddr"
)

// Bitswap says where the gateway is a Bitswap peer, and as whom.
type Bitswap struct {
	// Listen is empty if it is none.
	Listen  []netip.AddrPort
	KeyFile string
}

type multiaddresses []netip.AddrPort

var errMultiaddress = errors.New("want a multiaddress of an IP address and a TCP port, such as /ip4/0.0.0.0/tcp/4001 or /ip6/::/tcp/4001")

func parseMultiaddresses(list string) (multiaddresses, error) {
	addresses, err := each(list, parseMultiaddress)
	for i, address := range addresses {
		if address.Port() != 0 && slices.Contains(addresses[:i], address) {
			return nil, errors.New("want each address once")
		}
	}
	return addresses, err
}

func parseMultiaddress(s string) (netip.AddrPort, error) {
	m, err := multiaddr.NewMultiaddr(s)
	if err != nil || len(m) != 2 || m[0].Code() != multiaddr.P_IP4 && m[0].Code() != multiaddr.P_IP6 || m[1].Code() != multiaddr.P_TCP {
		return netip.AddrPort{}, errMultiaddress
	}
	ip, _ := netip.AddrFromSlice(m[0].RawValue())
	port, err := strconv.ParseUint(m[1].Value(), 10, 16)
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), err
}
