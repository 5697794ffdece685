package sockdiag

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

var (
	native   = binary.NativeEndian
	errShort = errors.New("a sock_diag message is too short")
)

// States, from include/net/tcp_states.h. Unix sockets use the same numbers.
const (
	stateEstablished = 1
	stateSynSent     = 2
	stateSynRecv     = 3
	stateTimeWait    = 6
	stateClose       = 7
	stateCloseWait   = 8
	stateListen      = 10
)

var stateNames = [...]string{
	"unknown", "established", "syn_sent", "syn_recv", "fin_wait1", "fin_wait2", "time_wait", "close", "close_wait",
	"last_ack", "listen", "closing", "new_syn_recv",
}

// entry is a socket with what it takes to find its other end.
type entry struct {
	observe.Socket
	state byte

	// Of a Unix socket.
	kind     byte     // SOCK_STREAM and so on
	file     uint64   // the device and inode of its name, which tell apart equal paths
	shutdown byte     // the directions that are shut down
	pending  []uint32 // a listener's clients that it has not accepted; 0 is one that has closed

	// Of a TCP or UDP socket.
	family        byte
	local, remote netip.AddrPort
	v6Only        bool
	opener        opener

	// Of Multipath TCP. Every subflow of a connection but one is extra.
	subflow, extra bool
	multipath      multipath
}

// opener says which end began a TCP connection.
type opener uint8

const (
	openerUnknown opener = iota
	openedHere
	openedByPeer
)

func newEntry(protocol string, state byte, inode uint32, cookie []byte) entry {
	if int(state) >= len(stateNames) {
		state = 0
	}
	return entry{state: state, Socket: observe.Socket{
		Protocol: protocol, State: stateNames[state], Listening: state == stateListen, Inode: uint64(inode),
		Cookie: uint64(native.Uint32(cookie)) | uint64(native.Uint32(cookie[4:]))<<32,
	}}
}

// parseUnix parses a struct unix_diag_msg and its attributes (linux/unix_diag.h).
func parseUnix(data []byte) (entry, error) {
	const size, attrName, attrFile, attrPeer, attrPending, attrQueues, attrShutdown = 16, 0, 1, 2, 3, 4, 6
	if len(data) < size {
		return entry{}, errShort
	}
	e := newEntry("unix", data[2], native.Uint32(data[4:]), data[8:])
	e.kind, e.Datagram = data[1], data[1] == unix.SOCK_DGRAM
	connected := false
	attrs, err := netlink.UnmarshalAttributes(data[size:])
	for _, attr := range attrs {
		switch value := attr.Data; {
		case attr.Type == attrName && len(value) > 0 && value[0] == 0:
			e.Local = redact.Path("@" + string(bytes.TrimRight(value[1:], "\x00")))
		case attr.Type == attrName:
			e.Local = redact.Path(string(bytes.TrimRight(value, "\x00")))
		case attr.Type == attrPeer && len(value) >= 4:
			e.Peer, connected = uint64(native.Uint32(value)), true
		case attr.Type == attrFile && len(value) >= 8:
			e.file = native.Uint64(value)
		case attr.Type == attrShutdown && len(value) >= 1:
			e.shutdown = value[0]
		case attr.Type == attrPending:
			for ; len(value) >= 4; value = value[4:] {
				e.pending = append(e.pending, native.Uint32(value))
			}
		case attr.Type == attrQueues && len(value) >= 8:
			e.RecvQ, e.SendQ = native.Uint32(value), native.Uint32(value[4:])
		}
	}
	// A datagram socket with a name serves whoever writes.
	e.Listening = e.Listening || e.Datagram && e.Local != "" && !connected
	return e, err
}

// parseInet parses a struct inet_diag_msg and its attributes (linux/inet_diag.h).
func parseInet(protocol string, data []byte) (entry, error) {
	const size, attrInfo, attrV6Only, attrULP, zeroWindowTimer = 72, 2, 11, 19, 4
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
	e.family, e.Datagram = data[0], protocol == "udp"
	e.Listening = e.Listening || e.Datagram && e.remote.Port() == 0
	attrs, err := netlink.UnmarshalAttributes(data[size:])
	for _, attr := range attrs {
		switch {
		case attr.Type == attrInfo && protocol == "tcp":
			e.TCP, e.opener = parseTCPInfo(attr.Data), openerOf(attr.Data, e.SendQ)
		case attr.Type == attrInfo && protocol == "mptcp":
			e.multipath = parseMultipathInfo(attr.Data)
		case attr.Type&^netlink.Nested == attrULP:
			e.subflow = isSubflow(attr.Data)
		case attr.Type == attrV6Only && len(attr.Data) >= 1:
			e.v6Only = attr.Data[0] != 0
		}
	}
	e.TCP.ZeroWindow = data[1] != stateListen && (e.TCP.ZeroWindow || data[2] == zeroWindowTimer)
	return e, err
}

// parseTCPInfo parses a struct tcp_info, which grows with each kernel. Missing fields are zero.
func parseTCPInfo(data []byte) evidence.TCPSummary {
	const sendWindow = 228
	var info [sendWindow + 4]byte
	whole := copy(info[:], data) == len(info)
	at := func(offset int) uint32 { return native.Uint32(info[offset:]) }
	return evidence.TCPSummary{
		ZeroWindow:  whole && info[0] == stateEstablished && at(sendWindow) == 0,
		Retransmits: info[2], Backoff: info[4], Unacked: at(24), LastSendMS: at(44), LastRecvMS: at(52),
		RTTUS: at(68), Cwnd: at(80), TotalRetrans: at(100),
		BytesAcked: native.Uint64(info[120:]), BytesRecv: native.Uint64(info[128:]),
	}
}

// openerOf tells the ends of a connection apart by their byte counts: only the end that called connect counts its
// SYN among the bytes that were acknowledged. Kernels before 4.19 lack the counts, and a FIN blurs them.
func openerOf(info []byte, sendQ uint32) opener {
	const acked, notSent, sent, resent = 120, 144, 200, 208
	if len(info) < resent+8 || info[0] != stateEstablished && info[0] != stateCloseWait {
		return openerUnknown
	}
	inFlight := uint64(sendQ) - uint64(native.Uint32(info[notSent:]))
	switch native.Uint64(info[acked:]) + inFlight - (native.Uint64(info[sent:]) - native.Uint64(info[resent:])) {
	case 0:
		return openedByPeer
	case 1:
		return openedHere
	}
	return openerUnknown
}

// parseAddress parses a struct ifaddrmsg and its attributes (linux/if_addr.h).
func parseAddress(data []byte) (address netip.Addr) {
	attrs, _ := netlink.UnmarshalAttributes(data[min(len(data), unix.SizeofIfAddrmsg):])
	for _, attr := range attrs {
		// On a point-to-point link IFA_ADDRESS is the other end's.
		if attr.Type == unix.IFA_LOCAL || attr.Type == unix.IFA_ADDRESS && !address.IsValid() {
			address, _ = netip.AddrFromSlice(attr.Data)
		}
	}
	return address
}
