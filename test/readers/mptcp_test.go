package readers

import (
	"os"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// Each client is at 40 and up, and its server 20 higher. The listener is at 59.
const multipathPairs = `
listener = socket.socket(proto=262)
listener.bind(("127.0.0.1", 0))
listener.listen()
os.dup2(listener.fileno(), 59)
def pair(fd, accept=True, proto=262):
    client = socket.socket(proto=proto)
    client.connect(listener.getsockname())
    client.send(b"request")
    server = listener.accept()[0] if accept else client
    os.dup2(client.fileno(), fd), os.dup2(server.fileno(), fd + 20)
    return client, server
pair(40)
pair(41)[1].recv(7)
client, _ = pair(42)
client.setblocking(False)
try:
    while True:
        client.send(bytes(1 << 16))
except BlockingIOError:
    pass
pair(43, proto=0)
client, server = pair(44)
server.recv(7)
client.shutdown(socket.SHUT_WR)
server.recv(1)
pair(45, accept=False)
os.dup2(0, 50)
time.sleep(120)`

func TestMultipathTCP(t *testing.T) {
	if _, err := os.Stat("/proc/sys/net/mptcp/enabled"); err != nil {
		t.Skip("this kernel has no Multipath TCP")
	}
	if !inOwnNetwork(t) {
		return
	}
	host := os.Getpid()
	shell(t, host, "echo 1 >/proc/sys/net/mptcp/enabled", "ip mptcp limits set subflows 2 add_addr_accepted 2", "ip mptcp endpoint add 127.0.0.2 subflow")
	pid, r := python(t, host, multipathPairs), newRig(t)
	lab.Eventually(t, "the window of the flooded connection has closed", func() bool { return socketAt(r.withSockets(pid), 62).Full })
	target := r.withSockets(pid)
	const request = uint32(len("request"))
	for fd, unread := range map[int]uint32{40: request, 41: 0, 43: request} {
		client, server := socketAt(target, fd), socketAt(target, fd+20)
		if client.Protocol != "tcp" || client.Peer != server.Inode || server.Peer != client.Inode || client.PeerRecvQ != unread || server.RecvQ != unread ||
			!client.AwaitsAnswer() || !server.OwesAnswer() || server.TCP.BytesRecv != uint64(request) || client.Local != server.Remote {
			t.Errorf("with %d bytes unread, got\n%+v\n%+v", unread, client, server)
		}
	}
	if client := socketAt(target, 42); client.SendQ == 0 || client.PeerRecvQ < 1<<15 || !client.TCP.ZeroWindow {
		t.Errorf("flooded: got %+v", client)
	}
	if server := socketAt(target, 64); !server.Abandoned() {
		t.Errorf("half closed: got %+v", server)
	}
	client, listener := socketAt(target, 45), socketAt(target, 59)
	if !client.Backlogged || client.Peer != listener.Inode || client.PeerRecvQ != request || listener.RecvQ != 1 || listener.Oldest == 0 {
		t.Errorf("not accepted: got\n%+v\n%+v", client, listener)
	}
}
