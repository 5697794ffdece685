package sockdiag

import (
	"net"
	"net/netip"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func inodeOf(t *testing.T, socket syscall.Conn) uint64 {
	t.Helper()
	var st unix.Stat_t
	if err := must(socket.SyscallConn()).Control(func(fd uintptr) { _ = unix.Fstat(int(fd), &st) }); err != nil || st.Ino == 0 {
		t.Fatal("no inode: ", err)
	}
	return st.Ino
}

// The oracle is the socket API, on connections of the test's own.
func TestFindJoinsLiveSockets(t *testing.T) {
	diag := must(Dial(0, func() {}))
	defer diag.Close()
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		listener := must(net.Listen(network, address))
		defer listener.Close()
		client := must(net.Dial(network, listener.Addr().String()))
		defer client.Close()
		mine := inodeOf(t, client.(syscall.Conn))
		find := func() observe.Socket {
			found := map[uint64]observe.Socket{}
			if err := diag.Find(map[uint64]bool{mine: true}, found); err != nil {
				t.Fatal(err)
			}
			return found[mine]
		}
		if s := find(); !s.Backlogged || s.Peer != inodeOf(t, listener.(syscall.Conn)) {
			t.Errorf("before accept: got %+v, want the listener as its peer", s)
		}
		server := must(listener.Accept())
		defer server.Close()
		must(client.Write([]byte("hello")))
		must(server.Read(make([]byte, 1)))
		if s := find(); s.Backlogged || s.Accepted || s.Protocol != network || s.Remote != listener.Addr().String() || s.PeerRecvQ != 4 || s.Peer != inodeOf(t, server.(syscall.Conn)) {
			t.Errorf("after accept: got %+v", s)
		}
	}
}

func inetMessage(info []byte) []byte {
	data := make([]byte, 72)
	data[0], data[1] = unix.AF_INET6, stateEstablished
	copy(data[4:], []byte{0x1f, 0x90, 0, 80})
	copy(data[8:], netip.MustParseAddr("::ffff:192.0.2.1").AsSlice())
	copy(data[24:], netip.MustParseAddr("2001:db8::1").AsSlice())
	return append(data, must(netlink.MarshalAttributes([]netlink.Attribute{{Type: 2, Data: info}}))...)
}

// An older kernel's tcp_info ends before the send window, which must not read as a window of zero.
func TestShortTCPInfoIsNoZeroWindow(t *testing.T) {
	for length, zero := range map[int]bool{104: false, 224: false, 232: true, 280: true} {
		info := make([]byte, length)
		info[0], info[2] = stateEstablished, 3
		e := must(parseInet("tcp", inetMessage(info)))
		if s := e.finish(); s.TCP.ZeroWindow != zero || s.TCP.Retransmits != 3 || s.Local != "192.0.2.1:8080" || s.Remote != "[2001:db8::1]:80" {
			t.Errorf("with %d bytes: got %+v", length, s)
		}
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(inetMessage(make([]byte, 232)))
	f.Add(append(make([]byte, 16), must(netlink.MarshalAttributes([]netlink.Attribute{
		{Type: 0, Data: []byte("\x00name")}, {Type: 2, Data: make([]byte, 4)}, {Type: 3, Data: make([]byte, 8)}, {Type: 4, Data: make([]byte, 8)},
	}))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, q := range []query{unixQuery(), inetQuery(unix.AF_INET, unix.IPPROTO_TCP)} {
			if e, err := q.parse(data); err == nil && (len(data) < 16 || e.finish().State == "") {
				t.Errorf("got %+v", e)
			}
		}
	})
}
