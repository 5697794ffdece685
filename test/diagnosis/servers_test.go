package diagnosis_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// load keeps asking, in bursts of six, and makes the file "set" after the first.
const load = `py 'while True:
    clients = [dial() for _ in range(6)]
    for c in clients: c.send(b"ask")
    for c in clients: c.recv(9); c.close()
    mark("set")'`

// namesPorts checks that the chain names the ports in some files of the scene.
func namesPorts(files ...string) func(*testing.T, *stage, *evidence.Bundle) {
	return func(t *testing.T, st *stage, b *evidence.Bundle) {
		t.Helper()
		var chain string
		for _, i := range b.Diagnosis.Chain {
			chain += b.Waits[i].Resource + " "
		}
		for _, file := range files {
			if port, err := os.ReadFile(filepath.Join(st.dir, file)); err != nil || !regexp.MustCompile(":"+string(port)+`\b`).MatchString(chain) {
				t.Errorf("the chain %q lacks the port %s: %v", chain, port, err)
			}
		}
	}
}

func TestUnservedWork(t *testing.T) {
	unserved, self := evidence.KindUnserved, []string{"target"}
	play(t,
		scene{name: "an accept queue", kind: unserved, culprits: self, says: "3 connections not accepted", check: namesPorts("port"),
			script: `R=target $SERVER paused & await port; ask & ask & ask`},
		scene{name: "a request that stays unread", kind: unserved, culprits: self, says: "1 connection with a request unread",
			script: `R=target $SERVER deaf & await port; ask`},
		scene{name: "a Unix accept queue", kind: unserved, culprits: self, says: "unix u has 2 connections not accepted", script: `
			R=target py 's = socket.socket(socket.AF_UNIX); s.bind("u"); s.listen(); mark("up"); signal.pause()' &
			await up; py 'keep = [socket.socket(socket.AF_UNIX) for _ in range(2)]; [c.connect("u") for c in keep]; signal.pause()'`},
		scene{name: "the limit on descriptors", kind: evidence.KindDescriptorLimit, culprits: self, says: "its limit is 16", ready: "set", root: true,
			script: `R=target $SERVER leaky & py 'for _ in range(20): dial().close()
c = dial(); mark("set"); signal.pause()'`, check: namesPorts("port")},
		scene{name: "a server that spins", kind: unserved, culprits: self, says: "is spinning in spin_for_ever", ready: "set", root: true,
			script: `R=target $SERVER spins & py 'a, b = dial(), dial(); a.send(b"ask"); mark("set"); signal.pause()'`},
		scene{name: "one silent client holds up the rest", kind: evidence.KindSocket, culprits: []string{"silent"}, says: "is a client that sends nothing",
			script: `R=target $SERVER well & R=silent py 'c = dial(); mark("in"); signal.pause()' & await in; ask`},
		scene{name: "the wrapper of such a server", kind: unserved, culprits: server, check: namesPorts("port"),
			script: `R=target sh -c 'R=server $SERVER paused; :' & await port; ask`},
		scene{name: "a request that was read and is not answered", kind: evidence.KindIdle, says: "1 request read and not answered",
			script: `R=target $SERVER holds & await port; ask`},
		scene{name: "a request whose client has given up", kind: unserved, unknown: "wait", says: "1 request read and not answered",
			ready: "set", script: `R=target py 's = listen(); c = s.accept()[0]; c.recv(9); s.accept()' &
			py 'c = dial(); c.send(b"ask"); c.close(); mark("set"); signal.pause()'`},
		scene{name: "a listener that nobody waits on", kind: evidence.KindSocket, unknown: "wait", says: "no thread waits for a client",
			script: `R=target $SERVER paused`},

		scene{name: "a server at rest", kind: evidence.KindIdle, says: "waiting for clients", noSearch: true, script: `R=target $SERVER well`},
		scene{name: "a server that forgot to close after its answer", kind: evidence.KindIdle, ready: "set",
			script: `R=target py 's = listen(); c = s.accept()[0]; c.send(c.recv(9)); s.accept()' &
			py 'c = dial(); c.send(b"ask"); c.recv(9); c.close(); mark("set"); signal.pause()'`},
		scene{name: "a queue that fills and drains", healthy: true, ready: "set", root: true, script: `R=target $SERVER slow & ` + load},
		scene{name: "workers at rest", kind: evidence.KindIdle, target: "/master", says: "is waiting for clients", script: `$SERVER prefork`},
	)
}

func TestARequestIsFollowedToItsBackend(t *testing.T) {
	const backend = `R=server PORT=back $SERVER mute & await back; `
	socket := evidence.KindSocket
	play(t,
		scene{name: "through an event loop", kind: socket, awaited: server, says: "called from stand_still", check: namesPorts("port", "back"),
			script: backend + `$SERVER proxy back & await port; R=target ask`},
		scene{name: "through two", kind: socket, awaited: server, check: namesPorts("port", "middle", "back"),
			script: backend + `PORT=middle $SERVER proxy back & await middle; $SERVER proxy middle & await port; R=target ask`},
		scene{name: "through a thread of a server", kind: socket, awaited: server, check: namesPorts("port", "back"),
			script: backend + `$SERVER threads back & await port; R=target ask`},
		scene{name: "from the proxy", kind: socket, awaited: server, script: backend + `R=target $SERVER proxy back & await port; ask`},
		scene{name: "from the master of a pool", kind: socket, culprits: server, target: "/master", says: "2 connections not accepted",
			script: backend + `$SERVER prefork back & await port; ask & ask & ask & ask`, check: namesPorts("port", "back")},
		scene{name: "to a backend behind a lock", kind: evidence.KindFileLock, culprits: other, script: `R=other hold l & await l.held
			py 's = listen(); c = s.accept(); fcntl.flock(open("l"), fcntl.LOCK_EX)' & await port; mv port back
			$SERVER proxy back & await port; R=target ask`},
		scene{name: "to the backend that has this request", kind: socket, awaited: server, script: `
			R=earlier PORT=back $SERVER mute & await back; $SERVER proxy back & await port
			py 'c = dial(); c.send(b"ask"); time.sleep(0.3); mark("in"); signal.pause()' & await in
			rm back; ` + backend + `R=target py 'c = dial(); c.send(b"ask"); threading.Timer(0.2, mark, ["asked"]).start(); c.recv(9)'`, ready: "asked"},
		scene{name: "a program that only inherited the listener", kind: socket, culprits: []string{"server/server"},
			script: `R=server $SERVER spawns & await port; R=target ask`},
		scene{name: "a long poll", kind: socket, says: "normal for a long poll", script: `$SERVER holds & await port; R=target ask`},

		scene{name: "a proxy at rest", kind: evidence.KindIdle, noSearch: true, script: backend + `R=target $SERVER proxy back`},
		scene{name: "a proxy under load", healthy: true, ready: "set",
			script: `PORT=back $SERVER slow & await back; R=target $SERVER proxy back & ` + load},
	)
}

func TestTheRightEndOfASocket(t *testing.T) {
	const worker = `py 's = socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True); mark(sys.argv[2], s.getsockname()[1])
while os.environ["R"] != "server": s.accept()[0].close()
signal.pause()'`
	play(t,
		scene{name: "one of two listeners on a port", kind: evidence.KindSocket, culprits: server, says: "has not accepted", script: `
			R=well ` + worker + ` 0 first & await first; R=server ` + worker + ` $(<first) port &
			R=target py 'while True:
    try: dial().recv(1)
    except OSError: pass'`},
		scene{name: "a Unix client with a name", kind: evidence.KindSocket, culprits: server, script: `
			R=server py 's = socket.socket(socket.AF_UNIX); s.bind("u"); s.listen(); mark("up"); c = s.accept()[0]; c.recv(9); signal.pause()' &
			await up; R=target py 'c = socket.socket(socket.AF_UNIX); c.bind("mine"); c.connect("u"); c.send(b"ask"); c.recv(1)'`},
		scene{name: "the last of 3,000 Unix clients", root: true, kind: evidence.KindSocket, culprits: server, says: "has not accepted", script: `ulimit -n 4000
			R=server py 's = socket.socket(socket.AF_UNIX); s.bind("u"); s.listen(4000); mark("up"); signal.pause()' &
			await up; py 'keep = [socket.socket(socket.AF_UNIX) for _ in range(3000)]; [c.connect("u") for c in keep]; mark("in"); signal.pause()' &
			await in; R=target py 'c = socket.socket(socket.AF_UNIX); c.connect("u"); c.recv(1)'`},
	)
}
