package diagnosis_test

import (
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

const (
	silentServer = `R=server py 's = listen(); c = s.accept(); signal.pause()' & await port; `
	// A Go runtime's own threads wake now and then, so its scenes say when they are set.
	untilIn = `; until_in() { until grep -qE "$1" /proc/$!/task/*/wchan; do sleep 0.01; done; : >set; }; until_in `
)

var server, other = []string{"server"}, []string{"other"}

func TestShells(t *testing.T) {
	pipe, child := evidence.KindPipe, evidence.KindChild
	play(t,
		scene{name: "a full pipeline", script: `R=target yes | cat | R=other sleep 600`, kind: pipe, culprits: other, says: "is not reading", check: claims(0)},
		scene{name: "an empty pipeline", script: `R=other sleep 600 | cat | R=target cat`, kind: pipe, awaited: other, says: "is waiting"},
		scene{name: "the shell of a pipeline", script: `R=target bash -c 'R=a yes | R=other sleep 600'`, kind: pipe, culprits: other},
		scene{name: "a daemon that kept the pipe", script: `R=target bash -c 'x=$(R=other sleep 600 &); :'`, kind: pipe, culprits: other},
		scene{name: "several writers", script: `{ R=other sleep 600 & R=other sleep 600 & } | R=target cat`, kind: pipe, culprits: other, says: "outlived the process for which it was made"},
		scene{name: "a stopped reader", script: `R=target yes | R=other sh -c 'kill -STOP $$'`, kind: evidence.KindStopped, culprits: other},
		scene{name: "a script and its command", script: `R=target sh -c 'R=other sleep 600; :'`, kind: child, noSearch: true, says: "no fault was found there"},
		scene{name: "a script and a command that stands still", script: `R=target sh -c 'R=other $MUTEXES pool 0; :'`, kind: child, culprits: other},
		scene{name: "timeout", tools: []string{"timeout"}, script: `R=holder hold l & await l.held; R=target timeout --foreground 600 env R=a flock l true`,
			kind: evidence.KindFileLock, culprits: []string{"holder"}},
		scene{name: "a FIFO that nobody opens", script: `mkfifo f; R=target cat f`, kind: pipe, says: "no process has opened"},
		scene{name: "a silent FIFO", script: `mkfifo f; R=other sleep 600 >f & R=target cat f`, kind: pipe, awaited: other},
		scene{name: "a full FIFO", script: `mkfifo f; R=other sleep 600 <f & R=target yes >f`, kind: pipe, culprits: other},
		scene{name: "a full FIFO of its own", script: `mkfifo f; R=target yes 1<>f`, kind: pipe, says: "no other process reads"},
		scene{name: "a FIFO through a bind mount", root: true, kind: pipe, culprits: other, check: claims(0.8),
			script: `mkdir a b; mkfifo a/f; R=other sleep 600 <a/f & unshare --mount sh -c 'mount --bind a b; R=target exec yes >b/f'`},
		scene{name: "a pipeline in a container", root: true, script: `contained 'R=target yes | R=other sleep 600'`, kind: pipe, culprits: other},
		scene{name: "the end of a PID namespace", root: true, tools: []string{"nsenter"}, target: "/init", kind: evidence.KindStopped, says: "cannot finish its exit", culprits: other, script: `
			unshare --pid --fork sh -c 'printf init >/proc/self/comm; : >up; until [ -e in ]; do sleep 0.01; done' & await up
			init=$(</proc/$!/task/$!/children); R=other nsenter --target $init --pid env -u R sh -c ': >entered; exec sleep 600' & await entered
			kill -STOP $!; : >in`},
	)
}

func waitsOnPipes(count int) func(*testing.T, *stage, *evidence.Bundle) {
	return func(t *testing.T, _ *stage, b *evidence.Bundle) {
		t.Helper()
		if len(b.Waits) != count || slices.ContainsFunc(b.Waits, func(w evidence.Wait) bool { return w.Kind != evidence.KindPipe || len(w.Holders) != 1 }) {
			t.Errorf("got the waits %+v, want %d on pipes", b.Waits, count)
		}
	}
}

func TestPython(t *testing.T) {
	pipe, socket := evidence.KindPipe, evidence.KindSocket
	const popen = `import subprocess; from subprocess import PIPE; env = dict(os.environ, R="other"); `
	play(t,
		scene{name: "wait with a full pipe", kind: pipe, cycle: true, culprits: []string{"target", "other"}, says: "is deadlocked with yes",
			script: `R=target py '` + popen + `p = subprocess.Popen(["yes"], stdout=PIPE, env=env); p.wait()'`},
		scene{name: "wait with an open stdin", kind: pipe, cycle: true, culprits: []string{"target", "other"},
			script: `R=target py '` + popen + `p = subprocess.Popen(["cat"], stdin=PIPE, env=env); p.wait()'`},
		scene{name: "writing and reading in turn", kind: pipe, cycle: true, culprits: []string{"target", "other"},
			script: `R=target py '` + popen + `p = subprocess.Popen(["cat"], stdin=PIPE, stdout=PIPE, env=env); p.stdin.write(b"x" * 1000000)'`},
		scene{name: "reading the wrong pipe", kind: pipe, cycle: true, culprits: []string{"target", "other"},
			script: `R=target py '` + popen + `p = subprocess.Popen(["sh", "-c", "exec yes 3>&1 >&2"], stdout=PIPE, stderr=PIPE, env=env); p.stdout.read()'`},
		scene{name: "communicate", kind: pipe, awaited: other,
			script: `R=target py '` + popen + `subprocess.Popen(["sleep", "600"], stdout=PIPE, stderr=PIPE, env=env).communicate()'`},
		scene{name: "communicate with a timeout, behind a deadlock", kind: evidence.KindMutex, cycle: true, culprits: other,
			script: `R=target py '` + popen + `subprocess.run([sys.argv[1], "cycle"], capture_output=True, timeout=600, env=env)' $MUTEXES`},
		scene{name: "waitpid in a container", root: true, kind: evidence.KindChild, culprits: other, script: `cat >inner <<'END'
R=target py '` + popen + `rest = [subprocess.Popen(["sleep", "600"], env={}) for _ in range(40)]; subprocess.run([os.environ["MUTEXES"], "pool", "0"], env=env)' $MUTEXES
END
			contained 'bash inner; :'`},
		scene{name: "select", kind: pipe, awaited: other, script: `R=other sleep 600 | R=target py 'select.select([0], [], [])'`},
		scene{name: "select for writing", kind: pipe, culprits: other,
			script: `R=target py 'os.set_blocking(1, False); os.write(1, b"x" * 1000000); select.select([], [1], [])' | R=other sleep 600`},
		scene{name: "selectors", kind: socket, awaited: server,
			script: silentServer + `R=target py 'import selectors; s = selectors.EpollSelector(); s.register(dial(), selectors.EVENT_READ); s.select()'`},
		scene{name: "an epoll set inside poll", kind: pipe, culprits: other,
			script: `R=target py 'os.set_blocking(1, False); os.write(1, b"x" * 1000000); e = select.epoll(); e.register(1, select.EPOLLOUT); select.select([e], [], [])' | R=other sleep 600`},
		scene{name: "poll on two peers", kind: pipe, check: waitsOnPipes(2),
			script: `R=other sleep 600 | { exec 3<&0; R=other sleep 600 | R=target py 'p = select.poll(); p.register(0, select.POLLIN); p.register(3, select.POLLIN); p.poll()' & exec 3<&- 0<&-; wait; }`},
		scene{name: "an asyncio request", kind: socket, culprits: server, script: silentServer + `R=target py 'import asyncio
async def main():
    r, w = await asyncio.open_connection("127.0.0.1", int(until("port"))); w.write(b"hello"); await r.read()
asyncio.run(main())'`},
		scene{name: "an asyncio subprocess", kind: evidence.KindChild, culprits: other, script: `R=target py 'import asyncio
async def main(): await (await asyncio.create_subprocess_exec(sys.argv[1], "pool", "0", env=dict(os.environ, R="other"))).wait()
asyncio.run(main())' $MUTEXES`},
		scene{name: "an event loop that reads its child through a socket pair", kind: socket, awaited: other,
			script: `R=target py '` + popen + `a, b = socket.socketpair(); p = subprocess.Popen(["sleep", "600"], stdout=b, env=env); b.close()
e = select.epoll(); e.register(a, select.EPOLLIN); e.register(os.eventfd(0), select.EPOLLIN); e.poll()'`},
		scene{name: "threading locks", kind: evidence.KindRuntimeLock, cycle: true, culprits: []string{"target"}, script: `R=target py 'a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def take(x, y):
    with x: both.wait(); y.acquire()
threading.Thread(target=take, args=(a, b)).start(); take(b, a)'`},
		scene{name: "a thread that reads, as subject", thread: "reader", kind: pipe, awaited: other,
			script: `R=other sleep 600 | R=target py 'threading.Thread(target=lambda: (name("reader"), os.read(0, 1))).start(); listen().accept()'`},
		scene{name: "a server with one stuck thread", kind: evidence.KindFileLock, culprits: other,
			script: `R=other hold l & await l.held; R=target py 'threading.Thread(target=lambda: fcntl.flock(open("l"), fcntl.LOCK_EX)).start(); listen().accept()'`},
	)
}

func TestSockets(t *testing.T) {
	socket, curl := evidence.KindSocket, []string{"curl"}
	play(t,
		scene{name: "curl", tools: curl, kind: socket, culprits: server, script: silentServer + `R=target curl -s 127.0.0.1:$(<port)`},
		scene{name: "curl, never accepted", tools: curl, kind: socket, culprits: server, says: "has not accepted",
			script: `R=server py 's = listen(); signal.pause()' & await port; R=target curl -s 127.0.0.1:$(<port)`},
		scene{name: "curl to a server behind a lock", tools: curl, kind: evidence.KindFileLock, culprits: other, script: `R=other hold l & await l.held
			py 's = listen(); c = s.accept(); fcntl.flock(open("l"), fcntl.LOCK_EX)' & await port; R=target curl -s 127.0.0.1:$(<port)`},
		scene{name: "IPv6, zero window", kind: socket, culprits: server, says: "is not reading", ready: "set",
			script: `R=server py 's = listen("::1"); c = s.accept(); signal.pause()' & R=target py '` + fill("::1") + `c.sendall(b"x" * 9000000)'`},
		scene{name: "IPv4 to a dual-stack server", kind: socket, awaited: server, script: `
			R=server py 's = socket.create_server(("::ffff:127.0.0.1", 0), family=socket.AF_INET6, dualstack_ipv6=True); mark("port", s.getsockname()[1]); c = s.accept(); signal.pause()' &
			R=target py 'dial().recv(1)'`},
		scene{name: "a peer past the cap on descriptors", root: true, kind: socket, awaited: server, script: `ulimit -n 10000
			R=server py 'keep = [os.dup(0) for _ in range(9000)]; c = listen().accept(); time.sleep(600)' & R=target py 'dial().recv(1)'`},
		scene{name: "both ends read", kind: socket, cycle: true, culprits: []string{"target", "server"},
			script: `R=server py 's = listen(); s.accept()[0].recv(1)' & R=target py 'dial().recv(1)'`},
		scene{name: "a full accept queue", kind: socket, culprits: server, says: "accept", script: `
			R=server py 's = listen(); s.listen(0); signal.pause()' & R=target py 'keep = [dial() for _ in range(9)]'`},
		scene{name: "a Unix socket, never accepted", kind: socket, culprits: server, says: "has not accepted", script: `
			R=server py 's = socket.socket(socket.AF_UNIX); s.bind("u"); s.listen(); mark("up"); signal.pause()' &
			await up; R=target py 'c = socket.socket(socket.AF_UNIX); c.connect("u"); c.recv(1)'`},
		scene{name: "a full Unix accept queue", kind: socket, culprits: server, says: "accept", script: `
			R=server py 's = socket.socket(socket.AF_UNIX); s.bind(os.path.abspath("u")); s.listen(0); mark("up"); signal.pause()' &
			await up; R=target py 'keep = [socket.socket(socket.AF_UNIX) for _ in range(9)]; [c.connect(os.path.abspath("u")) for c in keep]'`},
		scene{name: "a log socket that nobody drains", kind: socket, culprits: server, script: `
			R=server py 's = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.bind("u"); mark("up"); signal.pause()' &
			await up; R=target py 'c = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); c.connect("u")
while True: c.send(b"x")'`},
		scene{name: "UDP without an answer", kind: socket, culprits: server, script: `
			R=server py 's = socket.socket(type=socket.SOCK_DGRAM); s.bind(("127.0.0.1", 0)); mark("port", s.getsockname()[1]); signal.pause()' &
			R=target py 'c = socket.socket(type=socket.SOCK_DGRAM); c.connect(("127.0.0.1", int(until("port")))); c.send(b"x"); c.recv(1)'`},
		scene{name: "curl in a container", root: true, tools: curl, kind: socket, culprits: server, script: "cat >inner <<'END'\n" + silentServer + "R=target curl -s 127.0.0.1:$(<port); :\nEND\ncontained 'bash inner'"},
		scene{name: "curl across namespaces", root: true, tools: curl, kind: socket, culprits: server, script: `
			across "R=server py 's = listen(\"192.0.2.1\"); c = s.accept(); mark(\"in\"); signal.pause()'" 'await port; R=target curl -s 192.0.2.1:$(<port)'`, check: claims(0)},
		scene{name: "across namespaces, never accepted", root: true, kind: socket, culprits: server, says: "has not accepted", script: `
			across "R=server py 's = listen(\"192.0.2.1\"); signal.pause()'" "R=target py 'dial(\"192.0.2.1\").recv(1)'"`},
	)
}

// fill is Python that connects as c, and writes until the peer's window has closed.
func fill(host string) string {
	return `c = dial("` + host + `"); c.setblocking(False)
while select.select([], [c], [], 0.3)[1]: c.send(b"x" * 65536)
c.setblocking(True); threading.Timer(0.1, mark, ["set"]).start(); `
}

func TestOneLockAmongManyThreads(t *testing.T) {
	play(t, scene{name: "2,000 idle threads", kind: evidence.KindFileLock, culprits: other, script: `R=other hold l & await l.held
		R=target py 'threading.stack_size(1 << 16)
for _ in range(2000): threading.Thread(target=threading.Event().wait).start()
fcntl.flock(open("l"), fcntl.LOCK_EX)'`})
}

func TestGo(t *testing.T) {
	play(t,
		scene{name: "flock", ready: "set", kind: evidence.KindFileLock, culprits: other, script: `R=other hold l & await l.held; R=target $GOWAIT flock l & :` + untilIn + "lock_inode"},
		scene{name: "flock twice", ready: "set", kind: evidence.KindFileLock, cycle: true, culprits: []string{"target"}, script: `R=target $GOWAIT flock l l & :` + untilIn + "lock_inode"},
		scene{name: "a command", kind: evidence.KindChild, culprits: other, script: `R=target $GOWAIT run env R=other $MUTEXES pool 0`},
		scene{name: "an HTTP request", kind: evidence.KindSocket, culprits: server, script: silentServer + `R=target $GOWAIT get $(<port)`},
	)
}

func TestTracers(t *testing.T) {
	strace := []string{"strace"}
	play(t,
		scene{name: "strace is no cause", tools: strace, kind: evidence.KindFileLock, culprits: other,
			script: `R=other hold l & await l.held; strace -o /dev/null env R=target flock l true`},
		scene{name: "strace behind a full pipe", tools: strace, kind: evidence.KindPipe, culprits: other,
			script: `strace env R=target dd if=/dev/zero of=/dev/null 2>&1 | R=other sleep 600`},
		scene{name: "gdb", tools: []string{"gdb"}, root: true, kind: evidence.KindTraced, culprits: other,
			script: `R=target sleep 600 & pid=$!; sleep 600 | R=other gdb -q -nx -iex 'set debuginfod enabled off' -p $pid`},
	)
}

func TestAParentThatReadsItsHelperIsInNoCycle(t *testing.T) {
	play(t, scene{
		name: "the helper keeps a lock while it reads", kind: evidence.KindRuntimeLock, culprits: []string{"target"}, root: true,
		script: `py 'import subprocess
helper = subprocess.Popen([sys.executable, "-c", """import sys, threading
def work():
    with lock: pass
with (lock := threading.RLock()):
    threading.Thread(target=work).start(); sys.stdin.read()"""], stdin=subprocess.PIPE, stderr=subprocess.PIPE, env={"R": "target"})
threading.Thread(target=helper.stderr.read).start(); listen().accept()'`,
	})
}

func TestAProgramThatWaitsForASignalIsNotAtFault(t *testing.T) {
	play(t,
		scene{name: "for its parent", kind: evidence.KindIdle, script: `R=target bash -c 'R=app bash -c "py signal.pause\(\)"; :'`},
		scene{name: "for its logger", kind: evidence.KindPipe, awaited: []string{"app"}, script: `R=app py 'signal.pause()' | R=target cat`},
	)
}
