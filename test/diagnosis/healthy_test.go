package diagnosis_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestIdleProgramsGetNoBlame(t *testing.T) {
	const httpServer = `import http.server as h; s = h.ThreadingHTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler); mark("port", s.server_port); s.serve_forever(600)`
	const pool = `import multiprocessing as m; p = m.get_context("fork").Pool(1, name, ["worker"]); p.map(abs, range(9)); name("master"); signal.pause()`
	scenes := []scene{
		{name: "http.server", script: `R=target py '` + httpServer + `'`, noSearch: true, says: "waiting for clients"},
		{name: "a server whose client is stopped", noSearch: true,
			script: `R=target py '` + httpServer + `' & py 'c = dial(); os.kill(os.getpid(), signal.SIGSTOP)'`},
		{name: "the wrapper of a server", script: `echo "py '$(cat <<'END'
` + httpServer + `
END
)'" >inner; R=target bash -c 'R=a bash inner; :'`, noSearch: true, says: "which is waiting for clients"},
		{name: "an asyncio server", noSearch: true, script: `R=target py 'import asyncio
async def main(): await (await asyncio.start_server(print, "127.0.0.1", 0)).serve_forever()
asyncio.run(main())'`},
		{name: "an asyncio server whose first task sleeps", noSearch: true, script: `R=target py 'import asyncio
async def main():
    await asyncio.start_server(print, sock=listen()); await asyncio.sleep(600)
asyncio.run(main())'`},
		{name: "an event loop that keeps a connection", script: `py 's = listen(); c = s.accept()[0]; c.recv(9); time.sleep(0.03); c.send(b"ok"); signal.pause()' &
			R=target py 'import asyncio
async def main():
    r, w = await asyncio.open_connection("127.0.0.1", int(until("port"))); w.write(b"hello"); await r.read(2)
    await asyncio.start_server(print, "127.0.0.1", 0); await asyncio.sleep(600)
asyncio.run(main())'`},
		{name: "a server with a janitor", noSearch: true,
			script: `R=target py 'threading.Thread(target=time.sleep, args=[600]).start(); listen().accept()'`},
		{name: "a thread pool", noSearch: true,
			script: `R=target py 'import concurrent.futures as f; p = f.ThreadPoolExecutor(4); list(p.map(time.sleep, [0.01] * 8)); signal.pause()'`},
		{name: "a process pool", script: `py '` + pool + `'`, target: "/master"},
		{name: "a worker of a process pool", script: `py '` + pool + `'`, target: "/worker"},
		{name: "workers that take turns at accept", target: "/master", says: "is waiting for clients", script: `py 's = listen()
for _ in range(3):
    if not os.fork(): f = open("l", "w"); fcntl.lockf(f, fcntl.LOCK_EX); s.accept()
name("master"); os.wait()'`},
		{name: "condition variables", script: `R=target $MUTEXES pool 50`, noSearch: true},
		{name: "a Go server", script: `R=target $GOWAIT serve`, noSearch: true, says: "waiting for clients"},
		{name: "a shell at its prompt", noSearch: true, script: `py 'm, s = os.openpty(); os.set_inheritable(m, True); [os.dup2(s, fd) for fd in range(3)]
os.execvpe("bash", ["bash", "--norc", "+m", "-i"], dict(os.environ, R="target"))'`},
		{name: "a server of a FIFO", script: `mkfifo f; R=target cat <>f`},
		{name: "tail -f", script: `: >f; R=target tail -s 600 -f f`},
		{name: "a server in a container", root: true, noSearch: true, script: `contained 'R=target $GOWAIT serve; :'`},
	}
	for i := range scenes {
		scenes[i].kind = evidence.KindIdle
	}
	play(t, scenes...)
}

func TestBusyProgramsGetNoBlame(t *testing.T) {
	const takeTurns = `f = open("l", "a+"); mark("set" + os.environ["R"])
while True: fcntl.%s(f, fcntl.LOCK_EX); time.sleep(0.01); fcntl.%s(f, fcntl.LOCK_UN); time.sleep(0.001)`
	for _, s := range []scene{
		{name: "a contended mutex", script: `R=target $MUTEXES contended & until [ -e /proc/$!/task/$! ] && [ $(ls /proc/$!/task | wc -l) = 13 ]; do sleep 0.01; done; : >set`},
		{name: "a mutex held over sleeps", script: `R=target $MUTEXES contended-sleeps & until [ $(ls /proc/$!/task | wc -l) = 13 ]; do sleep 0.01; done; : >set`},
		{name: "flock in turns", script: inTurns(takeTurns, "flock")},
		{name: "lockf in turns", script: inTurns(takeTurns, "lockf")},
		{name: "a slow reader", script: `R=target yes | py 'mark("set")
while os.read(0, 65536): time.sleep(0.05)'`},
		{name: "a slow writer", script: `py 'mark("set")
while os.write(1, b"x"): time.sleep(0.05)' | R=target cat >/dev/null`},
	} {
		t.Run(s.name, func(t *testing.T) {
			s.ready = "set"
			pid := s.start(t, nil).one(t, "target")
			for range 8 {
				b, _ := lab.Collect(t, pid)
				healthy := []evidence.WaitKind{evidence.KindIdle, evidence.KindRunning}
				if d := b.Diagnosis; len(d.Culprits) > 0 || d.Cycle || b.Completeness == evidence.Complete && !slices.Contains(healthy, d.Kind) {
					t.Errorf("%s\n%+v", d.Summary, b.Waits)
				}
			}
		})
	}
}

func inTurns(loop, call string) string {
	return `for r in a b c d e f target; do R=$r py '` + fmt.Sprintf(loop, call, call) + `' & done; for r in a b c d e f target; do await set$r; done; : >set`
}

// Each of two processes holds one lock while it waits for the other, in turn and never at once: reads
// that are apart in time see a cycle that is never there.
func TestALockThatChangesHandsIsNoDeadlock(t *testing.T) {
	const runs = 200
	st := scene{ready: "set", script: `
		loop='mine, other, gate = (open(n, "a+") for n in (*sys.argv[1:], "gate")); mark("set" + sys.argv[1]); EX, UN = fcntl.LOCK_EX, fcntl.LOCK_UN
while True:
    fcntl.flock(gate, EX); fcntl.flock(mine, EX); fcntl.flock(other, EX); fcntl.flock(mine, UN); fcntl.flock(gate, UN)
    time.sleep(0.002); fcntl.flock(other, UN)
    fcntl.flock(other, EX); time.sleep(0.001); fcntl.flock(other, UN)'
		R=target py "$loop" x y & R=other py "$loop" y x & await setx; await sety; : >set`}.start(t, nil)
	pid, waiting := st.one(t, "target"), 0
	for range runs {
		b, _ := lab.Collect(t, pid)
		if d := b.Diagnosis; d.Cycle || strings.Contains(d.Summary, "deadlocked") {
			t.Fatalf("%s\n%+v", d.Summary, b.Waits)
		}
		if call := b.Threads[0].Syscall; call != nil && call.Name == "flock" {
			waiting++
		}
	}
	t.Logf("the target was seen waiting for a lock in %d of %d runs", waiting, runs)
	if waiting < runs/10 {
		t.Error("that is too seldom to prove anything")
	}
}

func TestWithoutRoot(t *testing.T) {
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		user = &syscall.Credential{Uid: lab.Nobody, Gid: lab.Nobody}
	}
	for _, s := range []scene{
		{name: "flock", script: `R=other hold l &` + waitForLock, kind: evidence.KindFileLock, culprits: other},
		{name: "a pipeline", script: `R=target yes | cat | R=other sleep 600`, kind: evidence.KindPipe, culprits: other},
		{name: "a mutex cycle", script: `R=target $MUTEXES cycle`, kind: evidence.KindMutex, culprits: []string{"target"}, cycle: true},
		{name: "a child", script: `R=target sh -c 'R=other $MUTEXES pool 0; :'`, kind: evidence.KindChild, culprits: other},
	} {
		t.Run(s.name, func(t *testing.T) {
			st := s.start(t, user)
			s.judge(t, st, collectUnprivileged(t, st.one(t, "target")))
		})
	}
	t.Run("a holder of another user", func(t *testing.T) {
		s := scene{root: true, tools: []string{"setpriv"}, kind: evidence.KindFileLock, unknown: "holder", says: "possible cause", check: claims(0.5),
			script: `: >l; chmod 666 l; R=other flock -F l sh -c ': >l.held; exec sleep 600' & await l.held; R=target setpriv --reuid 65534 --regid 65534 --clear-groups flock l true`}
		st := s.start(t, nil)
		s.judge(t, st, collectUnprivileged(t, st.one(t, "target")))
	})
}

func collectUnprivileged(t *testing.T, pid int) *evidence.Bundle {
	t.Helper()
	args := []string{"collect", strconv.Itoa(pid), "--json", "--runtime-dir", filepath.Join(lab.PublicDir(t), "run")}
	return lab.Run(t, lab.Unprivileged(t, lab.Binary(t), args...)).Bundle(t)
}
