package diagnosis_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// watched plays scenes that need eBPF or perf, and that never stand still.
func watched(t *testing.T, scenes ...scene) {
	t.Helper()
	for i := range scenes {
		scenes[i].root, scenes[i].ready = true, "set"
	}
	play(t, scenes...)
}

func chainSays(parts ...string) func(*testing.T, *stage, *evidence.Bundle) {
	return func(t *testing.T, _ *stage, b *evidence.Bundle) {
		t.Helper()
		for _, part := range parts {
			if !slices.ContainsFunc(b.Waits, func(w evidence.Wait) bool { return strings.Contains(w.Action+" "+w.Resource, part) }) {
				t.Errorf("no wait says %q: %+v", part, b.Waits)
			}
		}
	}
}

func TestLoopsThatTryAgain(t *testing.T) {
	const posixHolder = `R=other py 'f = open("l", "w"); fcntl.lockf(f, fcntl.LOCK_EX); mark("l.held"); signal.pause()' & await l.held; `
	const holder = `R=other hold l & await l.held; `
	lock, retry := evidence.KindFileLock, evidence.KindRetry
	watched(t,
		scene{name: "a lock on a file that is closed between tries", kind: lock, culprits: other, check: chainSays("fcntl", "EAGAIN", "/l"),
			script: posixHolder + `R=target $LOOPS lockf l`},
		scene{name: "an OFD lock", kind: lock, culprits: other, script: posixHolder + `R=target $LOOPS ofd l`},
		scene{name: "with no pause", kind: lock, culprits: other, script: holder + `R=target $LOOPS hammer l`},
		scene{name: "in a shell", kind: lock, culprits: other, target: "/loop", check: chainSays("in its child flock"),
			script: holder + `printf loop >/proc/$BASHPID/comm; until flock -n l true; do : >set; sleep 0.2; done`},
		scene{name: "in Perl, with select for a sleep", tools: []string{"perl"}, kind: lock, culprits: other,
			script: holder + `R=target perl -e 'open F, "l"; until (flock F, 6) { open S, ">set"; close S; select undef, undef, undef, 0.3 }'`},
		scene{name: "a lock file", kind: retry, culprits: other, check: chainSays("EEXIST"), script: holder + `R=target $LOOPS create l`},
		scene{name: "a lock file that a container shares", kind: retry, culprits: other,
			script: `R=other unshare -m bash -c 'hold l' & await l.held; R=target $LOOPS create l`},
		scene{name: "a lock file behind a symbolic link", kind: retry, culprits: other,
			script: `mkdir d; ln -s $PWD/d link; R=other hold d/l & await d/l.held; R=target $LOOPS create $PWD/link/l`},
		scene{name: "a lock file above a symbolic link", kind: retry, culprits: other,
			script: `mkdir -p d/e; ln -s d/e link; R=other hold d/l & await d/l.held; R=target $LOOPS create link/../l`},
		scene{name: "a lock file with a hard link", kind: retry, culprits: other, script: holder + `ln l twin; R=target $LOOPS create twin`},
		scene{name: "a lock file behind a bind mount", kind: retry, culprits: other,
			script: `mkdir d e; R=other hold d/l & await d/l.held; R=target unshare -m bash -c 'mount --bind d e; exec $LOOPS create e/l'`},
		scene{name: "a socket on which nothing listens", kind: retry, says: "connect on db.sock, which fails with ENOENT", script: `R=target $LOOPS connect db.sock`},
		scene{name: "a worker that does without a local daemon", healthy: true, script: `py 'c = listen().accept()[0]
while c.recv(9): pass' & R=target py 'c = dial(); mark("set")
while True: socket.socket(socket.AF_UNIX).connect_ex("helper.sock"); c.send(b"done"); time.sleep(0.1)' & wait`},
		scene{name: "a port that is taken", kind: retry, culprits: server, check: chainSays("EADDRINUSE"),
			script: `R=server $SERVER well & await port; R=target $LOOPS bind port`},
		scene{name: "a file that does not come", kind: retry, unknown: "wait", says: "on ready, which fails with ENOENT", script: `R=target $LOOPS awaits ready`},
		scene{name: "a file that libraries look for too", kind: retry, unknown: "wait", says: "on /run/systemd/", script: `R=target $LOOPS awaits /run/systemd/absent`},
		scene{name: "a command that keeps failing", kind: retry, unknown: "wait", target: "/loop", says: "runs grep in a loop, and that exits with status 1",
			script: `printf loop >/proc/$BASHPID/comm; until grep -q ready log; do : >set; sleep 0.2; done`},
		scene{name: "a flag in memory", kind: retry, says: "with no other call", script: `R=target $LOOPS flag`},
		scene{name: "a long sleep", kind: evidence.KindIdle, says: "it wakes in 9 min", script: `R=target $LOOPS backoff & sleep 1.1; wait`},

		scene{name: "a ticker that tells the time", healthy: true, script: `R=target py 'import ctypes; mark("set")
while True: ctypes.CDLL(None).tzset(); os.write(1, b"."); time.sleep(0.05)'`},
		scene{name: "a ticker", healthy: true, script: `R=target $LOOPS ticks`},
		scene{name: "work between sleeps", kind: evidence.KindRunning, says: "calls read", script: `R=target $LOOPS copies`},
		scene{name: "a lock that is taken in turns", healthy: true, script: `$LOOPS turns l & R=target $LOOPS turns l`},
		scene{name: "a shell that runs a job now and then", healthy: true, target: "/loop",
			script: `printf loop >/proc/$BASHPID/comm; while date; do : >set; sleep 0.2; done`},
	)
}

// That nobody has a file open shows only where every process can be searched.
func TestLockFilesWithoutAHolder(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	const retry = evidence.KindRetry
	watched(t,
		scene{name: "a lock file that was left behind", kind: retry, says: "may have left it behind", script: `: >stale; R=target $LOOPS create stale`},
		scene{name: "a lock file with a namesake in another folder", kind: retry, says: "may have left it behind",
			script: `mkdir d; : >l; (cd d; R=other hold l) & await d/l.held; R=target $LOOPS create l`},
		scene{name: "a lock file with a namesake in a container", kind: retry, says: "may have left it behind",
			script: `mkdir d; : >d/l; R=other unshare -m bash -c 'mount -t tmpfs none d; exec 9>d/l; : >held; exec sleep 600' &
			await held; R=target $LOOPS create $PWD/d/l`},
		scene{name: "a lock file that the loop has open itself", kind: retry, says: "it is not known who has", script: `R=target $LOOPS create l 9>l`},
		scene{name: "a lock that is a dangling link", kind: retry, says: "it is not known who has", script: `ln -s host:1 l; R=target $LOOPS create l`},
	)
}

func TestRunningThreads(t *testing.T) {
	running := evidence.KindRunning
	const waiter = `await held; R=target flock l true & until grep -q lock /proc/$!/wchan; do sleep 0.01; done; : >set`
	for _, s := range []scene{ // one at a time, as each takes a CPU
		{name: "a spin", kind: running, says: "is spinning in await_flag", script: `R=target $LOOPS spins`},
		{name: "a small loop that computes", kind: running, says: "is busy in add_up", script: `R=target $LOOPS sums`},
		{name: "a holder that spins", kind: evidence.KindFileLock, culprits: other, says: "it is spinning", script: `R=other SET=held $LOOPS spins l & ` + waiter},
		{name: "a holder that computes", kind: evidence.KindFileLock, says: "no fault was found there", script: `SET=held $LOOPS sums l & ` + waiter},
		{name: "a child that works", kind: running, says: "which is busy", script: `R=target sh -c 'R=child $LOOPS sums; :'`},
	} {
		t.Run("", func(t *testing.T) { watched(t, s) })
	}
}

func TestWithoutEBPFALoopIsNotCalledIdle(t *testing.T) {
	s := scene{root: true, ready: "set", tools: []string{"setpriv"}, script: `R=other hold l & await l.held; R=target $LOOPS ofd l`}
	st := s.start(t, nil)
	cmd := lab.Command(t, "collect", strconv.Itoa(st.one(t, "target")), "--json", "--surface-timeout", "20s")
	cmd.Path, cmd.Args = lab.NeedTool(t, "unshare"), slices.Concat([]string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none /sys/kernel/btf && exec "$@"`, "sh"}, cmd.Args)
	b := lab.Run(t, cmd).Bundle(t)
	if d := b.Diagnosis; d.Kind != evidence.KindUnclassified || !strings.Contains(d.Summary, "BTF") || len(b.Unknowns) != 1 || b.Completeness != evidence.Complete {
		t.Errorf("got %s in a %s bundle: %s\n%+v", d.Kind, b.Completeness, d.Summary, b.Unknowns)
	}
}

func TestACycleThatATimerEndsIsNoDeadlock(t *testing.T) {
	const notProved = "which a timer may break"
	ofFlock := notProved
	if lab.OnLinux("5.10") { // it lists flock's timer, but does not say that it runs
		ofFlock = "which is not proved to be a deadlock"
	}
	cycle := func(second string) string {
		return `(exec 9>x; flock 9; : >x.held; await y.held; R=target exec flock y true) &
			(exec 9>y; flock 9; : >y.held; await x.held; R=other ` + second + `)`
	}
	play(t,
		scene{name: "flock -w", root: true, kind: evidence.KindFileLock, culprits: other, unknown: "cycle", says: ofFlock, script: cycle(`exec flock -w 600 x true`)},
		scene{name: "alarm", root: true, kind: evidence.KindFileLock, culprits: other, unknown: "cycle", says: notProved,
			script: cycle(`py 'signal.alarm(600); fcntl.flock(open("x"), fcntl.LOCK_EX)'`)},
		scene{name: "a handler and no alarm", root: true, kind: evidence.KindFileLock, culprits: other, cycle: true,
			script: cycle(`py 'signal.signal(signal.SIGALRM, print); fcntl.flock(open("x"), fcntl.LOCK_EX)'`)},
		scene{name: "SO_RCVTIMEO", root: true, kind: evidence.KindSocket, script: `py 's = listen(); s.accept()[0].recv(1)' &
			R=target py 'c = dial(); c.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 600, 0)); c.recv(1)'`},
		scene{name: "a timed wait after a stop", kind: evidence.KindMutex, culprits: []string{"target"}, ready: "set", script: `R=target $MUTEXES timed &
			in_state() { until [ $(grep -l "$1" /proc/$!/task/*/$2 | wc -l) = $3 ]; do sleep 0.01; done; }
			in_state futex wchan 2; kill -STOP $!; in_state 'T (stopped)' status 3; kill -CONT $!; in_state futex wchan 2; : >set`},
	)
}
