package diagnosis_test

import (
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// Linux 5.10 lists only the first waiter of a lock, and its fdinfo has no inode. make test-vm KERNEL=5.10 runs these there.
func TestLocksThatOldKernelsHide(t *testing.T) {
	const queued = `queued() { until grep -q 'locks_lock_inode_wait\|fcntl_setlk\|do_lock_file_wait\|sys_flock' /proc/$1/stack; do sleep 0.01; done; }; `
	lock, holder := evidence.KindFileLock, []string{"holder"}
	play(t,
		scene{name: "a later waiter", root: true, kind: lock, culprits: holder, ready: "set", script: queued + `
			R=holder hold l & await l.held; flock l true & queued $!; R=target flock l true & queued $!; : >set; wait`},
		scene{name: "an OFD lock beside that of strangers", root: true, kind: lock, culprits: holder, ready: "set", script: queued + `
			R=stranger py 'f = open("other", "a+"); ofd(f, fcntl.F_WRLCK, 0, 0); mark("a"); signal.pause()' &
			R=holder py 'f = open("l", "a+"); ofd(f, fcntl.F_WRLCK, 0, 0); mark("b"); signal.pause()' &
			await a; await b
			py 'ofd(open("other", "a+"), fcntl.F_WRLCK, 0, 0)' & queued $!
			py 'ofd(open("l", "a+"), fcntl.F_WRLCK, 0, 0)' & queued $!
			R=target py 'ofd(open("l", "a+"), fcntl.F_WRLCK, 0, 0)' & queued $!; : >set; wait`},
	)
}
