package sockdiag

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

var (
	native   = binary.NativeEndian
	errShort = errors.New("a sock_diag message is too short")
)

// States, from include/net/tcp_states.h. Unix sockets use the same numbers.
const (
	stateEstablished = 1
	stateTimeWait    = 6
	stateClose       = 7
	stateListen      = 10
)

var stateNames = [...]string{
	"unknown", "established", "syn_sent", "syn_recv", "fin_wait1", "fin_wait2", "time_wait", "close", "close_wait",
	"last_ack", "listen", "closing", "new_syn_recv",
}

// entry is a socket with what it takes to find its other end.
type entry struct {
	observe.Socket
	local, remote netip.AddrPort
	pending       []uint32 // a Unix listener's clients that it has not accepted
	listener      uint64   // the local socket that listens on the remote address
}

func newEntry(protocol string, state byte, inode uint32, cookie []byte) entry {
	if int(state) >= len(stateNames) {
		state = 0
	}
	return entry{Socket: observe.Socket{
		Protocol: protocol, State: stateNames[state], Listening: state == stateListen, Inode: uint64(inode),
		Cookie: uint64(native.Uint32(cookie)) | uint64(native.Uint32(cookie[4:]))<<32,
	}}
}

// parseUnix parses a struct unix_diag_msg and its attributes (linux/unix_diag.h).
func parseUnix(data []byte) (entry, error) {
	const size, attrName, attrPeer, attrPending, attrQueues = 16, 0, 2, 3, 4
	if len(data) < size {
		return entry{}, errShort
	}
	e := newEntry("unix", data[2], native.Uint32(data[4:]), data[8:])
	attrs, err := netlink.UnmarshalAttributes(data[size:])
	for _, attr := range attrs {
		switch value := attr.Data; {
		case attr.Type == attrName && len(value) > 0 && value[0] == 0:
			e.Local = "@" + string(bytes.TrimRight(value[1:], "\x00"))
		case attr.Type == attrName:
			e.Local = string(bytes.TrimRight(value, "\x00"))
		case attr.Type == attrPeer && len(value) >= 4:
			e.Peer = uint64(native.Uint32(value))
		case attr.Type == attrPending:
			for ; len(value) >= 4; value = value[4:] {
				e.pending = append(e.pending, native.Uint32(value))
			}
		case attr.Type == attrQueues && len(value) >= 8:
			e.RecvQ, e.SendQ = native.Uint32(value), native.Uint32(value[4:])
		}
	}
	// An accepted socket inherits the listener's name. A datagram socket with a name serves whoever writes.
	e.Accepted = e.Local != "" && !e.Listening && data[1] != unix.SOCK_DGRAM
	e.Listening = e.Listening || data[1] == unix.SOCK_DGRAM && e.Local != "" && e.Peer == 0
	return e, err
}

// parseInet parses a struct inet_diag_msg and its attributes (linux/inet_diag.h).
func parseInet(protocol string, data []byte) (entry, error) {
	const size, attrInfo, zeroWindowTimer = 72, 2, 4
	if len(data) < size {
		return entry{}, errShort
	}
	e := newEntry(protocol, data[1], native.Uint32(data[68:]), data[44:])
	endpoint := func(addr, port []byte) netip.AddrPort {
		ip := netip.AddrFrom16([16]byte(addr)).Unmap()
		if data[0] == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(addr))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port))
	}
	e.local, e.remote = endpoint(data[8:], data[4:]), endpoint(data[24:], data[6:])
	e.RecvQ, e.SendQ = native.Uint32(data[56:]), native.Uint32(data[60:])
	e.Listening = e.Listening || protocol == "udp" && e.remote.Port() == 0
	attrs, err := netlink.UnmarshalAttributes(data[size:])
	for _, attr := range attrs {
		if attr.Type == attrInfo && protocol == "tcp" {
			e.TCP = parseTCPInfo(attr.Data)
		}
	}
	e.TCP.ZeroWindow = data[1] != stateListen && (e.TCP.ZeroWindow || data[2] == zeroWindowTimer)
	return e, err
}

// parseTCPInfo parses a struct tcp_info, which grows with each kernel. Missing fields are zero.
func parseTCPInfo(data []byte) observe.TCPInfo {
	const sendWindow = 228
	var info [sendWindow + 4]byte
	whole := copy(info[:], data) == len(info)
	at := func(offset int) uint32 { return native.Uint32(info[offset:]) }
	return observe.TCPInfo{
		ZeroWindow:  whole && info[0] == stateEstablished && at(sendWindow) == 0,
		Retransmits: info[2], Backoff: info[4], Unacked: at(24), LastSendMS: at(44), LastRecvMS: at(52),
		RTTUS: at(68), Cwnd: at(80), TotalRetrans: at(100),
		BytesAcked: native.Uint64(info[120:]), BytesRecv: native.Uint64(info[128:]),
	}
}
