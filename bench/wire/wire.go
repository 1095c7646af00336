// Package wire delays, paces and drops packets, so that the kernel's own TCP runs
// over a long link: slow start, windows, loss and recovery. It needs no netem.
//
// A wire is a TUN device that swaps each packet's addresses, so what is sent to
// its far end arrives at 127.0.0.1, and the answers take the same way back.
// Laying one changes routes and TCP settings, and so is refused outside the
// network namespace that Isolate makes.
package wire

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	virtioHeader = 10 // bytes before each packet
	segment      = 1448
	synFlag      = 2
	maxPackets   = 1 << 16 // on their way in one direction
)

// Far holds the addresses of servers as seen through wires, one for each wire.
var Far = netip.MustParsePrefix("127.9.0.0/28")

// inUse has the far ends of the wires that are laid.
var inUse sync.Map

// Options describe a link. Only packets from the server are paced and lost.
type Options struct {
	Server     netip.AddrPort // on 127.0.0.1
	Mbit       int
	RTT        time.Duration
	Loss       float64 // for each segment
	Congestion string  // cubic if empty, or bbr
}

// A Wire is a link to one server, with a buffer of one round trip.
type Wire struct {
	// Addr is what clients dial.
	Addr netip.AddrPort

	opts    Options
	tun     *os.File
	running sync.WaitGroup
	// Connections are numbered as they open. Those up to silenced lose every packet.
	opened, silenced atomic.Int64
}

// Lay makes a wire, which lasts until Close.
func Lay(opts Options) (*Wire, error) {
	for far := Far.Addr().Next(); Far.Contains(far); far = far.Next() {
		if _, taken := inUse.LoadOrStore(far, true); taken {
			continue
		}
		tun, err := device(far, opts)
		if err != nil {
			inUse.Delete(far)
			return nil, err
		}
		w := &Wire{Addr: netip.AddrPortFrom(far, opts.Server.Port()), opts: opts, tun: tun}
		w.running.Go(w.carry)
		return w, nil
	}
	return nil, errors.New("too many wires")
}

// Close removes the wire.
func (w *Wire) Close() {
	_ = w.tun.Close()
	w.running.Wait()
	inUse.Delete(w.Addr.Addr())
}

// Connections returns how many have been opened.
func (w *Wire) Connections() int { return int(w.opened.Load()) }

// Silence drops every further packet of the connections that are open, as a NAT
// does after a restart. New connections work.
func (w *Wire) Silence() { w.silenced.Store(w.opened.Load()) }

type packet struct {
	data []byte
	due  time.Time
}

func (w *Wire) carry() {
	down, up := w.delayLine(), w.delayLine()
	defer close(down.packets)
	defer close(up.packets)
	var free time.Time            // when the link has sent what it holds
	numbers := map[uint16]int64{} // of connections, by the client's port
	for buf := make([]byte, 70<<10); ; {
		n, err := w.tun.Read(buf)
		if err != nil {
			return
		}
		ip := buf[virtioHeader:n]
		if ip[0]>>4 != 4 || ip[9] != syscall.IPPROTO_TCP {
			continue
		}
		*(*[4]byte)(ip[12:]), *(*[4]byte)(ip[16:]) = [4]byte(ip[16:]), [4]byte(ip[12:])

		tcp := ip[20:]
		client := binary.BigEndian.Uint16(tcp)
		fromServer := client == w.opts.Server.Port()
		if fromServer {
			client = binary.BigEndian.Uint16(tcp[2:])
		} else if tcp[13]&synFlag != 0 {
			numbers[client] = w.opened.Add(1)
		}
		if numbers[client] <= w.silenced.Load() {
			continue
		}

		sent, line := time.Now(), up
		if fromServer {
			if free.Before(sent) {
				free = sent
			}
			if free.Sub(sent) > w.opts.RTT || rand.Float64() < w.opts.Loss*float64(n)/segment {
				continue
			}
			free = free.Add(time.Duration(n * 8000 / w.opts.Mbit))
			sent, line = free, down
		}
		line.send(buf[:n], sent.Add(w.opts.RTT/2))
	}
}

// A delayLine delivers packets when they are due. It reuses their buffers, since
// fresh memory would cost more CPU than all else that a wire does.
type delayLine struct {
	packets chan packet
	spare   chan []byte
}

func (w *Wire) delayLine() delayLine {
	line := delayLine{make(chan packet, maxPackets), make(chan []byte, maxPackets)}
	w.running.Go(func() {
		for p := range line.packets {
			if wait := time.Until(p.due); wait > 200*time.Microsecond {
				time.Sleep(wait)
			}
			_, _ = w.tun.Write(p.data) // a packet that fails is a packet lost
			select {
			case line.spare <- p.data[:0]:
			default:
			}
		}
	})
	return line
}

func (l delayLine) send(data []byte, due time.Time) {
	var buffer []byte
	select {
	case buffer = <-l.spare:
	default:
	}
	l.packets <- packet{append(buffer, data...), due}
}
