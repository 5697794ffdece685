package sockdiag

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

// The oracle of these tests is the socket API, on sockets of their own.

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// socket is a descriptor that is closed when its test ends.
type socket struct {
	fd    int
	inode uint64
}

func adopt(t *testing.T, fd int) *socket {
	var st unix.Stat_t
	check(unix.Fstat(fd, &st))
	s := &socket{fd, st.Ino}
	t.Cleanup(s.close)
	return s
}

func (s *socket) close() {
	unix.Close(s.fd)
	s.fd = -1
}

func (s *socket) address() unix.Sockaddr { return must(unix.Getsockname(s.fd)) }

func open(t *testing.T, at unix.Sockaddr, kind int) *socket {
	family := unix.AF_UNIX
	switch at.(type) {
	case *unix.SockaddrInet4:
		family = unix.AF_INET
	case *unix.SockaddrInet6:
		family = unix.AF_INET6
	}
	return adopt(t, must(unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)))
}

func bind(t *testing.T, at unix.Sockaddr, kind int) *socket {
	s := open(t, at, kind)
	if _, isUnix := at.(*unix.SockaddrUnix); !isUnix {
		check(unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
	}
	check(unix.Bind(s.fd, at))
	return s
}

func listen(t *testing.T, at unix.Sockaddr, backlog int) *socket {
	s := bind(t, at, unix.SOCK_STREAM)
	check(unix.Listen(s.fd, backlog))
	return s
}

func dial(t *testing.T, to unix.Sockaddr, kind int) *socket {
	s := open(t, to, kind)
	if err := unix.Connect(s.fd, to); !errors.Is(err, unix.EINPROGRESS) {
		check(err)
	}
	return s
}

func accept(t *testing.T, listener *socket) *socket {
	fd, _, err := unix.Accept(listener.fd)
	return adopt(t, must(fd, err))
}

// readable returns the one of some sockets that has a connection or a datagram.
func readable(t *testing.T, sockets ...*socket) (ready *socket) {
	lab.Eventually(t, "a socket is readable", func() bool {
		for _, s := range sockets {
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, 0); n == 1 {
				ready = s
			}
		}
		return ready != nil
	})
	return ready
}

func loopback(port int) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}
}

func path(t *testing.T) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: filepath.Join(t.TempDir(), "s")}
}

func findAll(t *testing.T, sockets ...*socket) map[uint64]observe.Socket {
	t.Helper()
	diag := must(Dial(0, func() {}))
	defer diag.Close()
	wanted, found := map[uint64]bool{}, map[uint64]observe.Socket{}
	for _, s := range sockets {
		wanted[s.inode] = true
	}
	if err := diag.Find(wanted, found); err != nil || len(found) != len(wanted) {
		t.Fatalf("found %d of %d sockets: %v", len(found), len(wanted), err)
	}
	return found
}

func find(t *testing.T, s *socket) observe.Socket {
	t.Helper()
	return findAll(t, s)[s.inode]
}

// isolate moves the test to a network namespace of its own. Its thread ends with it.
func isolate(t *testing.T) {
	lab.NeedRoot(t, "to make a network namespace")
	runtime.LockOSThread()
	check(unix.Unshare(unix.CLONE_NEWNET))
	request := must(unix.NewIfreq("lo"))
	request.SetUint16(unix.IFF_UP)
	check(unix.IoctlIfreq(open(t, loopback(0), unix.SOCK_DGRAM).fd, unix.SIOCSIFFLAGS, request))
}

func TestAConnectionFromQueueToClose(t *testing.T) {
	for protocol, at := range map[string]unix.Sockaddr{"tcp": loopback(0), "unix": path(t)} {
		listener := listen(t, at, 8)
		client := dial(t, listener.address(), unix.SOCK_STREAM)
		readable(t, listener)
		if s := find(t, client); !s.Backlogged || s.Peer != listener.inode || s.Accepted {
			t.Errorf("before accept: got %+v, want the listener as its peer", s)
		}
		server := accept(t, listener)
		must(unix.Write(client.fd, []byte("hello")))
		must(unix.Read(server.fd, make([]byte, 1)))
		name := find(t, listener).Local
		s := find(t, client)
		if s.Backlogged || s.Accepted || s.Protocol != protocol || s.Remote != name || s.PeerRecvQ != 4 || s.Peer != server.inode {
			t.Errorf("after accept: got %+v", s)
		}
		must(unix.Read(server.fd, make([]byte, 4)))
		must(unix.Write(server.fd, []byte("answer")))
		listener.close()
		if !find(t, server).Accepted || find(t, client).Accepted {
			t.Errorf("without the listener: server %+v, client %+v", find(t, server), find(t, client))
		}
		server.close()
		if s := find(t, client); s.Backlogged || s.Peer != 0 {
			t.Errorf("after close: got %+v", s)
		}
	}
}

func TestUnixClientsWithNames(t *testing.T) {
	listener := listen(t, path(t), 8)
	bound, automatic := bind(t, path(t), unix.SOCK_STREAM), open(t, path(t), unix.SOCK_STREAM)
	check(unix.SetsockoptInt(automatic.fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1))
	for _, client := range []*socket{bound, automatic} {
		check(unix.Connect(client.fd, listener.address()))
		if s := find(t, client); s.Local == "" || s.Accepted || !s.Backlogged {
			t.Errorf("queued: got %+v", s)
		}
		if server := accept(t, listener); find(t, client).Accepted || !find(t, server).Accepted {
			t.Errorf("accepted: client %+v, server %+v", find(t, client), find(t, server))
		}
	}
}

func TestLongUnixQueues(t *testing.T) {
	isolate(t)
	check(os.WriteFile("/proc/sys/net/core/somaxconn", []byte("20000"), 0))
	// A client that has closed keeps its place in the queue, and needs no descriptor.
	fill := func(n int) (listener, first, last *socket) {
		listener = listen(t, path(t), n)
		at := listener.address()
		first = dial(t, at, unix.SOCK_STREAM)
		for range n - 2 {
			dial(t, at, unix.SOCK_STREAM).close()
		}
		return listener, first, dial(t, at, unix.SOCK_STREAM)
	}
	var huge, ofHuge *socket
	for _, n := range []int{10_000, 1500, 2} {
		listener, first, last := fill(n)
		if s := find(t, last); !s.Backlogged || s.Peer != listener.inode {
			t.Errorf("the last of %d: got %+v, want peer %d", n, s, listener.inode)
		}
		oldest := first.inode
		if n == 10_000 {
			huge, ofHuge, oldest = listener, last, 0
		}
		if s := find(t, listener); int(s.RecvQ) != n || s.Oldest != oldest {
			t.Errorf("the listener of %d: got %+v, want oldest %d", n, s, oldest)
		}
	}
	second, _, _ := fill(10_000)
	s := find(t, ofHuge)
	if !s.Backlogged || s.Peer != 0 || len(s.Candidates) != 2 ||
		!slices.Contains(s.Candidates, huge.inode) || !slices.Contains(s.Candidates, second.inode) {
		t.Errorf("with two queues that cannot be listed: got %+v", s)
	}
}

func TestListenersThatShareAPort(t *testing.T) {
	isolate(t)
	const port = 8080
	for name, addresses := range map[string][]unix.Sockaddr{
		"reuseport":  {loopback(port), loopback(port), loopback(port)},
		"wildcard":   {&unix.SockaddrInet4{Port: port}, loopback(port)},
		"dual stack": {&unix.SockaddrInet6{Port: port}, &unix.SockaddrInet4{Port: port}},
		"only IPv6":  {&unix.SockaddrInet6{Port: port}},
	} {
		var listeners, receivers []*socket
		for _, at := range addresses {
			listeners, receivers = append(listeners, listen(t, at, 8)), append(receivers, bind(t, at, unix.SOCK_DGRAM))
		}
		for range 6 {
			client := dial(t, loopback(port), unix.SOCK_STREAM)
			holder := readable(t, listeners...)
			if s := find(t, client); !s.Backlogged || s.Peer != holder.inode {
				t.Errorf("%s, TCP: got %+v, want peer %d", name, s, holder.inode)
			}
			accept(t, holder)

			sender := dial(t, loopback(port), unix.SOCK_DGRAM)
			must(unix.Write(sender.fd, []byte("?")))
			receiver := readable(t, receivers...)
			if s := find(t, sender); !s.Datagram || s.Backlogged || s.Peer != receiver.inode || s.PeerRecvQ == 0 {
				t.Errorf("%s, UDP: got %+v, want peer %d", name, s, receiver.inode)
			}
			must(unix.Read(receiver.fd, make([]byte, 1)))
		}
		for _, s := range slices.Concat(listeners, receivers) {
			s.close()
		}
	}
}

func TestTwoQueuesOnOnePortGiveCandidates(t *testing.T) {
	one := listen(t, loopback(0), 64)
	other := listen(t, one.address(), 64)
	var client *socket
	for range 60 {
		client = dial(t, one.address(), unix.SOCK_STREAM)
	}
	if s := find(t, client); !s.Backlogged || s.Peer != 0 || len(s.Candidates) != 2 || find(t, other).Oldest != 0 {
		t.Errorf("got %+v, listener %+v", s, find(t, other))
	}
}

func TestTheAgeOfATCPQueue(t *testing.T) {
	const wait, tick = 80 * time.Millisecond, 10 * time.Millisecond
	listener, began := listen(t, loopback(0), 1), time.Now()
	first := dial(t, listener.address(), unix.SOCK_STREAM)
	time.Sleep(wait)
	must(unix.Write(first.fd, []byte("a request does not make it younger")))
	dial(t, listener.address(), unix.SOCK_STREAM)
	before := find(t, listener)
	if before.Oldest == 0 || before.OldestFor < wait-2*tick || before.OldestFor > time.Since(began)+tick {
		t.Errorf("after %v: got %+v", time.Since(began), before)
	}
	refused := dial(t, listener.address(), unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
	if s := find(t, refused); s.State != "syn_sent" || !s.Backlogged || s.Peer != listener.inode {
		t.Errorf("at a full queue: got %+v", s)
	}
	if again := find(t, listener); again.Oldest != before.Oldest {
		t.Errorf("the oldest changed from %d to %d", before.Oldest, again.Oldest)
	}
	accept(t, listener)
	if after := find(t, listener); after.Oldest == before.Oldest {
		t.Errorf("after accept: got %+v", after)
	}
}

func TestAQueueInAnotherNamespace(t *testing.T) {
	lab.NeedRoot(t, "to make a network namespace")
	listener := listen(t, path(t), 8)
	home := must(Dial(0, func() {}))
	defer home.Close()
	isolate(t)
	client := dial(t, listener.address(), unix.SOCK_STREAM)
	found := findAll(t, client)
	if s := found[client.inode]; !s.Backlogged || s.Peer != 0 {
		t.Errorf("in its own namespace: got %+v", s)
	}
	check(home.Join([]uint64{client.inode}, found, func(inode uint64) Route { return RouteOf(found[inode]) }))
	if s := found[client.inode]; !s.Backlogged || s.Peer != listener.inode {
		t.Errorf("joined: got %+v", s)
	}
	if server := accept(t, listener); !find(t, server).Accepted {
		t.Errorf("the server's end: got %+v", find(t, server))
	}
}

func TestOwnAddresses(t *testing.T) {
	isolate(t)
	request := must(unix.NewIfreq("lo:1"))
	check(request.SetInet4Addr([]byte{192, 0, 2, 1}))
	check(unix.IoctlIfreq(open(t, loopback(0), unix.SOCK_DGRAM).fd, unix.SIOCSIFADDR, request))
	diag := must(Dial(0, func() {}))
	defer diag.Close()
	if !diag.owns(netip.MustParseAddr("192.0.2.1")) || diag.owns(netip.MustParseAddr("198.51.100.1")) {
		t.Errorf("got %v", diag.addresses)
	}
}

func TestADumpThatIsCutIsTruncated(t *testing.T) {
	listen(t, path(t), 1)
	listen(t, path(t), 1)
	diag := must(Dial(0, func() {}))
	defer diag.Close()
	q, parsed := unixQuery(anyState, showUsual), 0
	q.parse = func(data []byte) (entry, error) {
		if parsed++; parsed > 1 {
			data = data[:1]
		}
		return parseUnix(data)
	}
	if got := observe.OutcomeOf(diag.dump(q, func(entry) {})); got.Status != "truncated" {
		t.Errorf("got %+v", got)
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
		if e.TCP.ZeroWindow != zero || e.TCP.Retransmits != 3 || fmt.Sprint(e.local, e.remote) != "192.0.2.1:8080 [2001:db8::1]:80" {
			t.Errorf("with %d bytes: got %+v", length, e)
		}
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(inetMessage(make([]byte, 232)))
	f.Add(append(make([]byte, 16), must(netlink.MarshalAttributes([]netlink.Attribute{
		{Type: 0, Data: []byte("\x00name")}, {Type: 2, Data: make([]byte, 4)},
		{Type: 3, Data: make([]byte, 8)}, {Type: 4, Data: make([]byte, 8)},
	}))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, q := range []query{unixQuery(anyState, showUsual), inetQuery(unix.AF_INET, "tcp")} {
			if e, err := q.parse(data); err == nil && (len(data) < 16 || e.State == "") {
				t.Errorf("got %+v", e)
			}
		}
		if address := parseAddress(data); address.IsValid() && len(data) < unix.SizeofIfAddrmsg+8 {
			t.Errorf("got %v", address)
		}
	})
}
