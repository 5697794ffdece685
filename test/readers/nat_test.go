package readers

import (
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
	"github.com/procwitness/procwitness/test/lab"
)

// inOwnNetwork is again, for a test that is to see only its own processes and sockets.
func inOwnNetwork(t *testing.T) bool {
	lab.NeedTool(t, "python3")
	own := again(t, func(args ...string) *exec.Cmd {
		return exec.Command(lab.NeedTool(t, "unshare"), append([]string{"--net", "--pid", "--fork", "--kill-child", "--mount-proc", os.Args[0]}, args...)...)
	})
	if own {
		shell(t, os.Getpid(), "ip link set lo up")
	}
	return own
}

// shell runs commands in the network namespace of a process.
func shell(t *testing.T, pid int, commands ...string) {
	t.Helper()
	if out, err := exec.Command("nsenter", "--net", "--target", strconv.Itoa(pid), "sh", "-exc", strings.Join(commands, "\n")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// python runs a script in the network namespace of a process, until it has opened descriptor 50 and sleeps.
func python(t *testing.T, in int, script string) int {
	t.Helper()
	pid := start(t, "", "exec", "nsenter", "--net", "--target", strconv.Itoa(in), "python3", "-c", "import os, socket, time\n"+script)
	lab.Eventually(t, "the sockets are open", func() bool { return exists(pid, "fd/50") })
	awaitSleep(t, pid, pid)
	return pid
}

func (r *rig) withSockets(pid int) *surfaces.Target {
	target := r.pin(pid)
	r.read(target, observe.Need{Surface: observe.Sockets})
	return target
}

func socketAt(target *surfaces.Target, fd int) observe.Socket {
	return target.Sockets[target.Descriptors[fd].Inode]
}

// container makes a network namespace with the addresses 10.N.0.2 and fd00:N::2, which is routed through the test's.
func container(t *testing.T, n string) int {
	pid := start(t, "", "exec", "unshare", "--net", "sleep", "120")
	lab.Eventually(t, "the namespace is made", func() bool { return string(taskFile(pid, pid, "comm")) == "sleep\n" })
	up := func(link, host string) string {
		return "ip address add 10." + n + ".0." + host + "/24 dev " + link + "; ip address add fd00:" + n + "::" + host + "/64 nodad dev " + link + "; ip link set " + link + " up"
	}
	shell(t, os.Getpid(), "ip link add to"+n+" type veth peer name out netns "+strconv.Itoa(pid), up("to"+n, "1"))
	shell(t, pid, up("out", "2"), "ip link set lo up", "ip route add default via 10."+n+".0.1", "ip route add default via fd00:"+n+"::1")
	return pid
}

const (
	natServer = `
for fd, port, kind in (40, 80, socket.SOCK_STREAM), (41, 81, socket.SOCK_STREAM), (42, 53, socket.SOCK_DGRAM):
    s = socket.socket(socket.AF_INET6, kind)
    s.bind(("", port))
    if kind == socket.SOCK_STREAM:
        s.listen()
    os.dup2(s.fileno(), fd)
os.dup2(0, 50)
listener = socket.socket(fileno=40)
for fd in range(60, 70):
    connection, _ = listener.accept()
    os.dup2(connection.fileno(), fd)`
	natClient = `
def dial(fd, host, port, kind=socket.SOCK_STREAM):
    s = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
    s.connect((host, port))
    s.send(b"request")
    os.dup2(s.fileno(), fd)
`
	natRules = `nft 'add table inet nat
add chain inet nat in { type nat hook prerouting priority -100; }
add chain inet nat out { type nat hook output priority -100; }
add chain inet nat post { type nat hook postrouting priority 100; }
`
)

func TestEndsBehindNAT(t *testing.T) {
	lab.NeedTool(t, "nft")
	if !inOwnNetwork(t) {
		return
	}
	// The server's namespace comes first among the processes, and its translation last on the way.
	host, back, front := os.Getpid(), container(t, "2"), container(t, "3")
	shell(t, host, "echo 1 >/proc/sys/net/ipv4/ip_forward", "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding", natRules+`
add rule inet nat in ip daddr 10.96.0.1 tcp dport 443 dnat ip to 10.2.0.2:8443
add rule inet nat in ip daddr 10.96.0.1 tcp dport 444 dnat ip to 10.2.0.2:81
add rule inet nat in ip6 daddr fd00:96::1 tcp dport 443 dnat ip6 to [fd00:2::2]:80
add rule inet nat out tcp dport 8080 dnat ip to 10.2.0.2:80
add rule inet nat out udp dport 5353 dnat ip to 10.2.0.2:53
add rule inet nat post ip saddr 10.3.0.2 masquerade random'`)
	shell(t, back, natRules+"add rule inet nat in tcp dport 8443 redirect to :80'")
	serverPID := python(t, back, natServer)
	pod := python(t, front, natClient+`dial(40, "10.96.0.1", 443)
dial(41, "fd00:96::1", 443)
dial(42, "10.96.0.1", 444)
dial(43, "10.2.0.2", 80)
os.dup2(0, 50)
time.sleep(120)`)
	local := python(t, host, natClient+`proxy = socket.socket(type=socket.SOCK_DGRAM)
proxy.bind(("", 5353))
dial(40, "10.2.0.1", 8080)
dial(41, "10.2.0.1", 5353, socket.SOCK_DGRAM)
os.dup2(0, 50)
os.read(41, 1)`)
	lab.Eventually(t, "the server has accepted", func() bool { return exists(serverPID, "fd/63") })
	r := newRig(t)
	server := r.withSockets(serverPID)
	for name, c := range map[string]struct {
		client, fd, peer int
		translated       string
	}{
		"a service, masqueraded and redirected": {pod, 40, 60, "10.2.0.2:80"},
		"IPv6":                                  {pod, 41, 61, "[fd00:2::2]:80"},
		"not accepted":                          {pod, 42, 41, "10.2.0.2:81"},
		"only masqueraded":                      {pod, 43, 62, ""},
		"a published port":                      {local, 40, 63, "10.2.0.2:80"},
		"UDP past a proxy":                      {local, 41, 42, "10.2.0.2:53"},
	} {
		client := r.withSockets(c.client)
		got, want := socketAt(client, c.fd), socketAt(server, c.peer)
		if got.Peer != want.Inode || got.Translated != c.translated || got.Backlogged != (c.peer == 41) || got.PeerRecvQ < uint32(len("request")) {
			t.Errorf("%s: got %+v, want the peer %d", name, got, want.Inode)
		}
		seenAs := got.SeenAs
		if !want.Listening && want.Remote != got.Local && seenAs != want.Remote {
			t.Errorf("%s: the server sees %s, not %q", name, want.Remote, seenAs)
		}
		if got.Protocol == "tcp" {
			ends, _ := r.PeerSockets(r.ctx, netip.MustParseAddrPort(got.Local), 0)
			if len(ends) != 1 || ends[0].Inode != want.Inode || (ends[0].Translated == got.Local) != (seenAs != "") {
				t.Errorf("%s: by the client's address, got %+v", name, ends)
			}
		}
	}
	if ends, _ := r.PeerSockets(r.ctx, netip.MustParseAddrPort("10.96.0.1:443"), 1); len(ends) != 0 {
		t.Errorf("on a port that no connection has, got %+v", ends)
	}
}
