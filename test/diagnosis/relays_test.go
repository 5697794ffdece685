package diagnosis_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

const broker = `R=broker py 'l = socket.socket(socket.AF_UNIX); l.bind("bus"); l.listen(); mark("up"); clients = []
while True:
    for s in select.select([l, *clients], [], [])[0]:
        clients.append(l.accept()[0]) if s is l else clients[0].send(s.recv(99))' & await up
R=service py 's = socket.socket(socket.AF_UNIX); s.connect("bus"); name("service"); mark("joined"); signal.pause()' & await joined
R=target py 's = socket.socket(socket.AF_UNIX); s.connect("bus")
`

func saysNot(text string) func(*testing.T, *stage, *evidence.Bundle) {
	return func(t *testing.T, _ *stage, b *evidence.Bundle) {
		t.Helper()
		if strings.Contains(b.Diagnosis.Summary, text) {
			t.Errorf("the summary says %q", text)
		}
	}
}

func TestThroughABroker(t *testing.T) {
	play(t,
		scene{name: "a service that has not read the call", root: true, kind: evidence.KindSocket, says: "possible cause: service", unknown: "holder",
			script: broker + `s.send(b"call"); s.recv(9)' & wait`},
		scene{name: "a quiet subscriber", root: true, kind: evidence.KindSocket, check: saysNot("service"), script: broker + `s.recv(9)' & wait`},
	)
}

func TestWhatKeepsAProcessFromEnding(t *testing.T) {
	const stop = ` & await up; R=target py 'init = int(open(f"/proc/{sys.argv[1]}/task/{sys.argv[1]}/children").read())
select.select([os.pidfd_open(init)], [], [])' $! & wait`
	const container = `contained 'py "mark(\"up\"); signal.pause()"'`
	play(t,
		scene{name: "an init with no handler", root: true, kind: evidence.KindChild, says: "has no handler for SIGTERM", script: container + stop},
		scene{name: "an init with a handler", root: true, kind: evidence.KindChild, check: saysNot("SIGTERM"),
			script: strings.Replace(container, "mark(", "signal.signal(15, print); mark(", 1) + stop},
	)
}

func TestARequestBehindAFullPool(t *testing.T) {
	const pool = `mkfifo a b; R=device sleep 600 3<>a 4<>b & R=target py 'from concurrent.futures import ThreadPoolExecutor
pool, l = ThreadPoolExecutor(2), listen()
for fifo in "ab": pool.submit(lambda name: open(name).read(), fifo)
time.sleep(0.3); mark("full"); c = l.accept()[0]; c.recv(9); select.select([l, c], [], [])' & await full; ask & wait`
	play(t, scene{name: "its threads read silent devices", root: true, kind: evidence.KindPipe, awaited: []string{"device"}, script: pool})
}

func TestAJobThatWantsItsRunnersLock(t *testing.T) {
	const runner = `R=target $OBJECTS runner `
	play(t,
		scene{name: "a runner that only ticks", root: true, target: "/runner", kind: evidence.KindFileLock, culprits: []string{"/runner", "/job"}, cycle: true,
			script: runner + "200", ready: "set"},
		scene{name: "a runner with a deadline", root: true, target: "/runner", kind: evidence.KindFileLock, culprits: []string{"/runner", "/job"}, unknown: "cycle",
			script: runner + "500000", ready: "set"},
	)
}

// Of two requests that wait for different things, the verdict is about the one on the connection that was asked about.
func TestAPeerGetsTheVerdictOnItsOwnRequest(t *testing.T) {
	s := scene{root: true, kind: evidence.KindFileLock, culprits: []string{"second"}, script: `
R=first hold l1 & await l1.held; R=second hold l2 & await l2.held
py 'def handle(c, lock): c.recv(9); fcntl.flock(open(lock), fcntl.LOCK_EX)
l = listen()
for lock in "l1", "l2", "": threading.Thread(target=handle, args=[l.accept()[0], lock]).start()' & await port
py 'first = dial(); first.send(b"1"); time.sleep(0.3); c = dial(); c.send(b"2"); time.sleep(0.1); mark("peer", c.getsockname()[1]); c.recv(9)'`, ready: "peer"}
	st, recorder := s.start(t, nil), lab.NewRecorder(t)
	port, err := os.ReadFile(filepath.Join(st.dir, "peer"))
	if err != nil {
		t.Fatal(err)
	}
	b := lab.Run(t, lab.Command(t, append([]string{"collect", "--json", "--peer", "127.0.0.1:" + string(port)}, recorder.Flags()...)...)).Bundle(t)
	s.judge(t, st, b)
	recorder.Keep(t, b, "")
}
