package readers

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
	"github.com/procwitness/procwitness/test/lab"
)

// Both scripts run in network namespaces of their own, and put their sockets at fixed descriptors.
const (
	backend = `
import os, socket, time
for fd, port, kind in (40, 80, socket.SOCK_STREAM), (41, 81, socket.SOCK_STREAM), (42, 53, socket.SOCK_DGRAM):
    s = socket.socket(type=kind)
    s.bind(("", port))
    if kind == socket.SOCK_STREAM:
        s.listen(8 if port == 80 else 0)
    os.dup2(s.fileno(), fd)
os.dup2(0, 50)
time.sleep(120)`
	proxy = `
import os, socket, time
own = socket.create_server(("127.0.0.1", 80))
def dial(fd, port, kind=socket.SOCK_STREAM):
    s = socket.socket(type=kind)
    s.connect_ex(("192.0.2.1", port))
    os.dup2(s.fileno(), fd)
dial(40, 80)
os.write(40, b"request")
dial(41, 80)
dial(42, 81)
dial(43, 81, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
dial(44, 53, socket.SOCK_DGRAM)
os.dup2(0, 50)
os.read(44, 1)`
)

func TestEndsInAnotherNetworkNamespace(t *testing.T) {
	lab.NeedRoot(t, "to make network namespaces")
	python, ip, nsenter := lab.NeedTool(t, "python3"), lab.NeedTool(t, "ip"), lab.NeedTool(t, "nsenter")
	r := newRig(t)
	ready := func(pid int) *surfaces.Target {
		lab.Eventually(t, "the sockets are open", func() bool { return exists(pid, "fd/50") })
		awaitSleep(t, pid, pid)
		target := r.pin(pid)
		r.read(target, observe.Need{Surface: observe.Sockets})
		return target
	}
	server := ready(start(t, "", "exec", "unshare", "--net", python, "-c", backend))
	room := start(t, "", "exec", "unshare", "--net", "sh", "-c", "exec sleep 120")
	lab.Eventually(t, "the namespace is made", func() bool { return string(taskFile(room, room, "comm")) == "sleep\n" })
	for _, step := range []struct {
		pid  int
		args string
	}{
		{room, "link add near type veth peer name far netns " + strconv.Itoa(server.PID)},
		{room, "address add 192.0.2.2/24 dev near"}, {room, "link set near up"}, {room, "link set lo up"},
		{server.PID, "address add 192.0.2.1/24 dev far"}, {server.PID, "link set far up"},
	} {
		args := append([]string{"--net", "--target", strconv.Itoa(step.pid), ip}, strings.Fields(step.args)...)
		if out, err := exec.Command(nsenter, args...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v\n%s", step.args, err, out)
		}
	}
	client := ready(start(t, "", "exec", nsenter, "--net", "--target", strconv.Itoa(room), python, "-c", proxy))
	for fd, want := range map[int]struct {
		why        string
		peer       int
		backlogged bool
	}{
		40: {"awaits an answer", 40, true},
		41: {"is quiet, and so is not looked for", -1, false},
		43: {"is in syn_sent", 41, true},
		44: {"has a thread blocked on it", 42, false},
	} {
		got := client.Sockets[client.Descriptors[fd].Inode]
		if got.Protocol == "" || got.Peer != server.Descriptors[want.peer].Inode || got.Backlogged != want.backlogged {
			t.Errorf("the socket that %s: got %+v", want.why, got)
		}
	}
}

func exists(pid int, name string) bool {
	return procfile.Root.Has("/proc/" + strconv.Itoa(pid) + "/" + name)
}
