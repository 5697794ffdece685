package diagnosis_test

import (
	"fmt"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// Both ends wake every few milliseconds, so neither is ever found to have stood still.
func TestATimeoutIsNoProgress(t *testing.T) {
	const (
		answers = `time.sleep(0.01); reply()`
		dozes   = `while True: time.sleep(0.003)`
		polls   = `while not select.select([c], [], [], 0.002)[0]: pass
    c.recv(9)`
		receives = `c.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 2000))
    while True:
        try: c.recv(9); break
        except BlockingIOError:
            if time.monotonic() > asked + 0.3: mark("set")`
		tcp  = `c = listen().accept()[0]; reply = lambda: c.send(b"ok")`
		unix = `s = socket.socket(socket.AF_UNIX); s.bind("u"); s.listen(); mark("up"); c = s.accept()[0]; reply = lambda: c.send(b"ok")`
		udp  = `c = socket.socket(type=socket.SOCK_DGRAM); c.bind(("127.0.0.1", 0)); mark("port", c.getsockname()[1]); reply = lambda: c.sendto(b"ok", peer)`
	)
	exchange := func(accept, serve, connect, wait string) string {
		return fmt.Sprintf(`R=server py '%s
while True:
    peer = c.recvfrom(9)[1]
    %s' & R=target py '%s
while True:
    c.send(b"ask"); asked = time.monotonic()
    %s'`, accept, serve, connect, wait)
	}
	// The target reads something else in each round, so its count of bytes read goes up.
	const reader = ` | R=target py 'p = select.poll(); p.register(0, select.POLLIN); mark("set")
while True:
    if p.poll(2): os.read(0, 9)
    open("/proc/loadavg").read()'`
	scenes := []scene{
		{name: "a silent pipe", kind: evidence.KindPipe, awaited: server, script: `R=server py '` + dozes + `'` + reader},
		{name: "a pipe that flows", healthy: true, script: `py 'while os.write(1, b"x"): time.sleep(0.01)'` + reader},
	}
	for _, link := range []struct{ name, accept, connect string }{
		{"TCP", tcp, `c = dial()`},
		{"Unix", unix, `until("up"); c = socket.socket(socket.AF_UNIX); c.connect("u")`},
		{"UDP", udp, `c = socket.socket(type=socket.SOCK_DGRAM); c.connect(("127.0.0.1", int(until("port"))))`},
	} {
		connect := link.connect + `; mark("set")`
		scenes = append(scenes,
			scene{name: link.name + " with no answer", kind: evidence.KindSocket, awaited: server, script: exchange(link.accept, dozes, connect, polls)},
			scene{name: link.name + " with answers", healthy: true, script: exchange(link.accept, answers, connect, polls)},
			scene{name: link.name + " with SO_RCVTIMEO", kind: evidence.KindSocket, awaited: server, script: exchange(link.accept, dozes, link.connect, receives)},
			scene{name: link.name + " with SO_RCVTIMEO and answers", healthy: true, script: exchange(link.accept, answers, connect, receives)})
	}
	watched(t, scenes...)
}
