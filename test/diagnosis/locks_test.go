package diagnosis_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

const (
	waitForLock = "\nawait l.held; R=target flock l true"
	// The target comes to the same file with each class of lock.
	threeClasses = `R=holder py 'f = open("l", "w"); g = open("l", "w"); fcntl.flock(f, fcntl.LOCK_EX); fcntl.lockf(f, fcntl.LOCK_EX, 1); ofd(g, fcntl.F_WRLCK, 5, 1); mark("l.held"); signal.pause()' &
		await l.held
		R=target py 'f = open("l", "w")
for take in (lambda: fcntl.flock(f, fcntl.LOCK_EX), lambda: fcntl.lockf(f, fcntl.LOCK_EX, 1), lambda: ofd(f, fcntl.F_WRLCK, 5, 1)):
    threading.Thread(target=take).start()
signal.pause()'`
)

func everyWaitIsHeld(t *testing.T, st *stage, b *evidence.Bundle) {
	t.Helper()
	if len(b.Waits) != 3 {
		t.Errorf("got the waits %+v, want three", b.Waits)
	}
	for _, w := range b.Waits {
		if len(w.Holders) != 1 || w.Holders[0].PID != st.one(t, "holder") || w.Inferred {
			t.Errorf("got %+v, want the holder as a fact", w)
		}
	}
}

func TestFileLocks(t *testing.T) {
	lock, holder := evidence.KindFileLock, []string{"holder"}
	play(t,
		scene{name: "flock and its command", script: `R=holder flock l sh -c ': >l.held; exec sleep 600' &` + waitForLock,
			kind: lock, culprits: holder, says: ") hold the lock on /", check: claims(0)},
		scene{name: "flock that closes the file for its command", script: `R=holder flock -o l sh -c ': >l.held; exec sleep 600' &` + waitForLock,
			kind: evidence.KindChild, culprits: []string{"holder/sleep"}},
		scene{name: "flock around a command that waits", script: `R=writer sleep 600 | R=holder flock l sh -c ': >l.held; cat; :' &` + waitForLock,
			kind: lock, culprits: holder},
		scene{name: "flock around a command that is stuck", script: `flock l sh -c ': >l.held; yes; :' | R=reader sleep 600 &` + waitForLock,
			kind: evidence.KindPipe, culprits: []string{"reader"}},
		scene{name: "the taker has exited", script: `R=holder hold l &` + waitForLock, kind: lock, culprits: holder, says: "it is asleep in clock_nanosleep"},
		scene{name: "the taker's PID was reused", root: true, kind: lock, culprits: holder, script: `contained '
			(exec 9>l; flock 9 & echo $! >taker; wait; : >l.held; R=holder exec sleep 600) & await l.held
			echo $(($(<taker) - 1)) >/proc/sys/kernel/ns_last_pid; R=innocent sleep 600 &
			R=target flock l true; :'`},
		scene{name: "other waiters are not holders", script: `R=holder hold l & await l.held; flock l true & flock l true &` + waitForLock, kind: lock, culprits: holder},
		scene{name: "shared holders", script: `R=holder hold -s l & await l.held; rm l.held; R=holder hold -s l &` + waitForLock, kind: lock, culprits: holder},
		scene{name: "a reader behind a writer", script: `R=holder hold l & await l.held; R=target flock -s l true`, kind: lock, culprits: holder},
		scene{name: "a deleted file", script: `R=holder hold l & await l.held; exec 8<l; rm l; R=target flock 8 & exec 8<&-; wait`, kind: lock, culprits: holder},
		scene{name: "a name that looks like a template", script: `R=holder hold 'a|b' & await 'a|b.held'; R=target flock 'a|b' true`, kind: lock, culprits: holder, says: "a|b"},
		scene{name: "nested flock", script: `R=outer flock l env R=target flock l true`, kind: lock, cycle: true, culprits: []string{"outer"}, says: "is deadlocked"},
		scene{name: "a cycle of scripts", kind: lock, cycle: true, target: "a/flock", culprits: []string{"b"}, says: "is deadlocked with", script: `
			(exec 9>x; flock 9; : >x.held; await y.held; R=a exec flock y true) &
			(exec 9>y; flock 9; : >y.held; await x.held; R=b exec flock x true)`},
		scene{name: "behind the deadlock of others", kind: lock, cycle: true, culprits: []string{"a", "b"}, says: "are deadlocked with each other", script: `
			(exec 9>x 8>l; flock 9; flock 8; : >l.held; await y.held; R=a exec flock y true) &
			(exec 9>y; flock 9; : >y.held; await l.held; R=b exec flock x true) &` + waitForLock},
		scene{name: "POSIX ranges", kind: lock, culprits: holder, noSearch: true, script: `
			R=other py 'f = open("l", "a+"); fcntl.lockf(f, fcntl.LOCK_EX, 10, 0); fcntl.lockf(f, fcntl.LOCK_SH, 5, 20); mark("a"); signal.pause()' &
			R=holder py 'f = open("l", "a+"); fcntl.lockf(f, fcntl.LOCK_EX, 2, 10); fcntl.lockf(f, fcntl.LOCK_EX, 2, 15); mark("b"); signal.pause()' &
			await a; await b; R=target py 'f = open("l", "a+"); fcntl.lockf(f, fcntl.LOCK_SH, 20, 10)'`},
		scene{name: "OFD ranges with another waiter", kind: lock, culprits: holder, check: claims(0), script: `
			R=other py 'f = open("l", "a+"); ofd(f, fcntl.F_WRLCK, 0, 10); mark("a"); signal.pause()' &
			R=holder py 'f = open("l", "a+"); ofd(f, fcntl.F_WRLCK, 10, 10); mark("b"); signal.pause()' &
			await a; await b; py 'f = open("l", "a+"); ofd(f, fcntl.F_WRLCK, 0, 5)' &
			R=target py 'f = open("l", "a+"); ofd(f, fcntl.F_WRLCK, 12, 3)'`},
		scene{name: "an OFD upgrade is not in its own way", kind: lock, culprits: holder, script: `
			R=holder py 'f = open("l", "a+"); ofd(f, fcntl.F_RDLCK, 0, 0); mark("a"); signal.pause()' &
			await a; R=target py 'f = open("l", "a+"); ofd(f, fcntl.F_RDLCK, 0, 0); ofd(f, fcntl.F_WRLCK, 0, 0)'`},
		scene{name: "a lease", kind: lock, culprits: holder, script: `: >l
			R=holder py 'signal.signal(signal.SIGIO, signal.SIG_IGN); f = open("l"); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_RDLCK); mark("a"); signal.pause()' &
			await a; R=target py 'open("l", "w")'`},
		scene{name: "held through a mapping alone", kind: lock, culprits: holder, check: claims(0.8), script: `echo text >l
			R=holder py 'import ctypes; fd = os.open("l", os.O_RDONLY); fcntl.flock(fd, fcntl.LOCK_EX)
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), 1, 1, fd, ctypes.c_long(0)); os.close(fd); mark("l.held"); signal.pause()' &` + waitForLock},
		scene{name: "a taker that has given the lock away is not blamed", kind: lock, unknown: "holder", script: `
			R=taker py 'a, b = socket.socketpair(); f = open("l", "w"); fcntl.flock(f, fcntl.LOCK_EX)
socket.send_fds(a, [b"x"], [f.fileno()]); f.close(); mark("l.held"); signal.pause()' &` + waitForLock},
		scene{name: "a waiter that a timer keeps waking", kind: lock, culprits: holder, ready: "ticking", script: `R=holder hold l & await l.held
			R=target py 'signal.signal(signal.SIGALRM, lambda *_: os.path.exists("ticking") or mark("ticking")); signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2); fcntl.flock(open("l"), fcntl.LOCK_EX)'`},
		scene{name: "a stopped holder", kind: evidence.KindStopped, culprits: holder, says: "cannot go on",
			script: `R=holder sh -c 'exec 9>l; flock 9; : >l.held; kill -STOP $$' &` + waitForLock},
		scene{name: "every class", script: threeClasses, kind: lock, culprits: holder, check: everyWaitIsHeld},
		scene{name: "overlayfs", root: true, kind: lock, culprits: holder, check: everyWaitIsHeld, script: inMount(`
			mkdir low top; mount -t tmpfs low low; mount -t tmpfs top top; mkdir top/up top/work; : >low/l
			mount -t overlay overlay -o lowerdir=low,upperdir=top/up,workdir=top/work m`)},
		scene{name: "btrfs", root: true, tools: []string{"mkfs.btrfs", "btrfs"}, kind: lock, culprits: holder, check: everyWaitIsHeld, script: inMount(`
			truncate -s 128M image; mkfs.btrfs -q image; mount -o loop image m; btrfs subvolume create m/volume; mount --bind m/volume m`)},
		scene{name: "in a container", root: true, kind: lock, culprits: holder, script: `contained 'R=holder hold l & await l.held; R=target flock l true; :'`},
		scene{name: "from a container to the host", root: true, kind: lock, culprits: holder, script: `R=holder hold l & await l.held; contained 'R=target flock l true; :'`},
	)
}

// inMount plays threeClasses in a directory that a script mounts, in a mount namespace of its own.
func inMount(mount string) string {
	return "mkdir m; cat >inner <<'END'\nset -e\n" + mount + "\ncd m\n" + threeClasses + "\nEND\nunshare --mount bash inner"
}

func TestAChainEndsAtAFrozenHolder(t *testing.T) {
	lab.NeedRoot(t, "it freezes a cgroup")
	roots := []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}
	i := slices.IndexFunc(roots, func(root string) bool { _, err := os.Stat(root + "/cgroup.controllers"); return err == nil })
	if i < 0 {
		lab.Skip(t, "needs cgroup v2")
	}
	cgroup, err := os.MkdirTemp(roots[i], "procwitness-test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lab.Eventually(t, "the cgroup is empty", func() bool { return os.Remove(cgroup) == nil }) })
	play(t, scene{name: "flock", kind: evidence.KindFrozenCgroup, culprits: []string{"holder"}, says: filepath.Base(cgroup), script: fmt.Sprintf(`
		R=holder hold l & await l.held; until [ "$(</proc/$!/comm)" = sleep ]; do sleep 0.01; done
		echo $! >%[1]s/cgroup.procs; echo 1 >%[1]s/cgroup.freeze`, cgroup) + waitForLock})
}

func TestCaps(t *testing.T) {
	probes := func(related int) func(*testing.T, *stage, *evidence.Bundle) {
		return func(t *testing.T, st *stage, b *evidence.Bundle) {
			t.Helper()
			if len(b.Related) != related {
				t.Errorf("got %d related processes, want %d", len(b.Related), related)
			}
			for _, u := range b.Unknowns {
				pid, err := strconv.Atoi(strings.TrimPrefix(u.Probe, "procwitness collect "))
				followed := slices.ContainsFunc(b.Related, func(r evidence.Related) bool { return r.PID == pid })
				if strings.HasPrefix(u.ID, "beyond") && (err != nil || followed || !slices.Contains(st.pick(""), pid)) {
					t.Errorf("the probe %q is not for a process that was left out", u.Probe)
				}
			}
		}
	}
	play(t,
		scene{name: "depth, by descriptors", kind: evidence.KindFileLock, unknown: "beyond_cap", says: "may lie beyond", check: probes(8), script: `
			hold l12 &
			for i in $(seq 11 -1 1); do await l$((i + 1)).held; (exec 9>l$i; flock 9; : >l$i.held; R=link$i exec flock l$((i + 1)) true) & done
			await l1.held; R=target flock l1 true`},
		scene{name: "depth, by PIDs", kind: evidence.KindChild, unknown: "beyond_cap", says: "may lie beyond", check: probes(8), script: `
			echo 'if [ $1 = 12 ]; then exec sleep 600; fi; R=link$(($1 + 1)) sh nest $(($1 + 1)); :' >nest; R=target sh nest 0`},
		scene{name: "width", kind: evidence.KindFileLock, unknown: "beyond_width", says: "and 4 more hold the lock", check: probes(8), script: `
			for i in $(seq 12); do rm -f l.held; R=holder hold -s l & await l.held; done` + waitForLock},
	)
	t.Run("count", func(t *testing.T) {
		st := scene{script: `echo 'for i in $(seq 10); do R=child "$@" & done; wait' >fan; R=target bash fan bash fan sleep 600`}.start(t, nil)
		b, _ := lab.Collect(t, st.one(t, "target"))
		probes(96)(t, st, b)
		if !slices.ContainsFunc(b.Unknowns, func(u evidence.Unknown) bool { return strings.HasPrefix(u.ID, "beyond") }) {
			t.Errorf("no unknown tells of the cap: %+v", b.Unknowns)
		}
	})
}
