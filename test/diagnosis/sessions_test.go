package diagnosis_test

import (
	"fmt"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// collector is Python that starts a daemon, and then reads both the daemon's output and the sockets in watched.
const collector = `
def collect(ends, *watched):
    import subprocess
    out, into = ends()
    subprocess.run("sleep 600 &", shell=True, stdout=into, env={"R": "orphan", "PATH": os.environ["PATH"]}); os.close(into)
    watched[0].recv(9); mark("set"); select.select([out, *watched], [], [])
def pair(): return [s.detach() for s in socket.socketpair()]
`

func TestAnOrphanIsBlamedOnlyInASession(t *testing.T) {
	const (
		forks = `l = listen(); c = l.accept()[0]
if os.fork(): c.close(); l.accept()
l.close(); collect(%s, c)`
		handsOver = `ours, theirs = socket.socketpair()
if os.fork(): l = listen(); c = l.accept()[0]; socket.send_fds(ours, [b"."], [c.fileno()]); c.close(); l.accept()
collect(os.pipe, socket.socket(fileno=socket.recv_fds(theirs, 1, 1)[1][0]), %s)`
		listens = `l = listen(); collect(%s, l.accept()[0], l)`
	)
	// The client is older than the server, as a proxy may be, or is younger by more than a tick of the clock.
	older := func(server, with string) string {
		return `R=target py 'c = dial(); c.send(b"ask"); c.recv(9)' & py '` + collector + fmt.Sprintf(server, with) + `'`
	}
	younger := func(server, with string) string {
		return `py '` + collector + fmt.Sprintf(server, with) + `' & await port; sleep 0.05; R=target ask & wait`
	}
	pipe, socket, orphan := evidence.KindPipe, evidence.KindSocket, []string{"orphan"}
	watched(t,
		scene{name: "a session", kind: pipe, culprits: orphan, script: younger(forks, "os.pipe")},
		scene{name: "a session with a socket pair", kind: socket, culprits: orphan, script: younger(forks, "pair")},
		scene{name: "a worker that waits for more clients", kind: pipe, script: older(handsOver, "theirs")},
		scene{name: "a worker that was there before its client", kind: pipe, script: younger(handsOver, "")},
		scene{name: "a server", kind: pipe, script: younger(listens, "os.pipe")},
		scene{name: "a server with a socket pair", kind: socket, script: younger(listens, "pair")},
	)
}

func TestAClosedListener(t *testing.T) {
	const (
		accepts = `R=target py 'l, metrics = listen(), socket.create_server(("127.0.0.1", 0)); c = l.accept()[0]; c.send(c.recv(9))
`
		quiet   = `' & py 'c = dial(); c.send(b"ask"); c.recv(9); time.sleep(0.1); mark("set"); time.sleep(600)'`
		talks   = `' & py 'c = dial(); mark("set")` + "\n" + `while c.send(b"more"): time.sleep(0.01)'`
		polls   = `while select.select([metrics, c], [], []): c.recv(99)`
		threads = `threading.Thread(target=c.recv, args=[9]).start(); metrics.accept()`
		closed  = "has closed its listener"
	)
	socket := evidence.KindSocket
	watched(t,
		scene{name: "an event loop with another port", kind: socket, says: closed, script: accepts + "l.close()\n" + polls + quiet},
		scene{name: "threads with another port", kind: socket, says: closed, script: accepts + "l.close()\n" + threads + quiet},
		scene{name: "a client that still talks", kind: evidence.KindRunning, script: accepts + "l.close()\n" + polls + talks},
		scene{name: "both ports open", kind: evidence.KindIdle, script: accepts + "threading.Thread(target=l.accept).start()\n" + polls + quiet},
	)
}

func TestWritesToAPipeWithoutAReader(t *testing.T) {
	const (
		broken = `R=target py 'gone, log = os.pipe(); os.close(gone)
def say():
    try: os.write(log, b"line")
    except BrokenPipeError: pass
`
		metrics = `threading.Thread(target=listen().accept).start(); `
		spins   = "mark(\"set\")\nwhile True: say()'"
		ticks   = "mark(\"set\")\nwhile True: say(); time.sleep(0.05)'"
		serves  = "l = listen()\nwhile True: c = l.accept()[0]; say(); c.send(c.recv(9)); c.close()' & " + load
	)
	retry := evidence.KindRetry
	watched(t,
		scene{name: "a loop", kind: retry, says: "is stuck in a loop", script: broken + ticks},
		scene{name: "a loop without a pause beside a listener", kind: retry, says: "is stuck in a loop", script: broken + metrics + spins},
		scene{name: "a ticker beside a listener", kind: retry, says: "is waiting: it keeps calling write", script: broken + metrics + ticks},
		scene{name: "a server that logs each request", healthy: true, script: broken + serves},
	)
}

func TestAHolderThatSleeps(t *testing.T) {
	holder := func(then string) string {
		return `R=other py 'fcntl.flock(f := open("l", "w"), fcntl.LOCK_EX); mark("held")
` + then + `' & await held; R=target flock l true & until grep -q lock /proc/$!/wchan; do sleep 0.01; done; : >set; wait`
	}
	lock := evidence.KindFileLock
	watched(t,
		scene{name: "for a few seconds", kind: lock, awaited: other, says: "no fault was found there", script: holder(`time.sleep(13)`)},
		scene{name: "for long", kind: lock, culprits: other, script: holder(`time.sleep(600)`)},
		scene{name: "again and again", kind: lock, culprits: other, script: holder(`while True: time.sleep(0.3)`)},
	)
}
