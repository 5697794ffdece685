package diagnosis_test

import (
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

func blamesTheOwnerThread(t *testing.T, st *stage, b *evidence.Bundle) {
	t.Helper()
	if want := threadNamed(t, st.one(t, "target"), "owner"); len(b.Diagnosis.Culprits) != 1 || b.Diagnosis.Culprits[0].TID != want {
		t.Errorf("got the culprits %+v, want thread %d", b.Diagnosis.Culprits, want)
	}
}

func TestMutexes(t *testing.T) {
	mutex, self := evidence.KindMutex, []string{"target"}
	var scenes []scene
	for _, mode := range []string{"plain", "recursive", "inherit", "robust", "robust-inherit", "timed"} {
		scenes = append(scenes,
			scene{name: mode, script: "R=target $MUTEXES " + mode, kind: mutex, culprits: self, noSearch: true, check: blamesTheOwnerThread},
			scene{name: mode + " between processes", script: "$MUTEXES shared-" + mode, target: "/waiter", kind: mutex, culprits: []string{"/owner"}})
	}
	play(t, append(scenes,
		scene{name: "the layout is an inference", script: "R=target $MUTEXES plain", kind: mutex, culprits: self, check: claims(0.8)},
		scene{name: "a cycle", script: "R=target $MUTEXES cycle", kind: mutex, culprits: self, cycle: true, says: "wait for each other"},
		scene{name: "a robust cycle", script: "R=target $MUTEXES robust-cycle", kind: mutex, culprits: self, cycle: true},
		scene{name: "a cycle with a timeout", script: "R=target $MUTEXES timed-cycle", kind: mutex, culprits: self, unknown: "cycle", says: "not proved"},
		scene{name: "a cycle of processes", script: "$MUTEXES shared-cycle", target: "/waiter", kind: mutex, culprits: []string{"/owner"}, cycle: true},
		scene{name: "locked twice", script: "R=target $MUTEXES self", kind: mutex, culprits: self, cycle: true, says: "which only it can release"},
		scene{name: "a dead owner", script: "R=target $MUTEXES dead", kind: mutex, culprits: self, says: "has exited"},
		scene{name: "a dead owner process", script: "$MUTEXES shared-dead", target: "/waiter", kind: mutex, says: "has exited"},
		scene{name: "a rwlock", script: "R=target $MUTEXES rwlock", kind: mutex, culprits: self, says: "holds rwlock"},
		scene{name: "an owner that waits for input", script: "$MUTEXES reads", target: "/mutexes", kind: evidence.KindPipe, culprits: []string{"/writer"}},
		scene{name: "the waiting thread as subject", script: "R=target $MUTEXES plain", thread: "waiter", kind: mutex, culprits: self, check: blamesTheOwnerThread},
		scene{name: "the owner as subject", script: "R=target $MUTEXES plain", thread: "owner", kind: evidence.KindIdle, says: "asleep in pause"},
		scene{name: "the joining thread as subject", script: "R=target $MUTEXES cycle", thread: "mutexes", kind: mutex, culprits: self, cycle: true},
		scene{name: "behind a deadlocked child", script: "R=target sh -c 'R=child $MUTEXES cycle; :'", kind: mutex, culprits: []string{"child"}, cycle: true},
		scene{name: "in a container", root: true, script: "contained 'R=target $MUTEXES plain; :'", kind: mutex, culprits: self, check: blamesTheOwnerThread},
		scene{name: "a cycle in a container", root: true, script: "contained 'R=target $MUTEXES cycle; :'", kind: mutex, culprits: self, cycle: true},
		scene{name: "inherited priority in a container", root: true, script: "contained 'R=target $MUTEXES inherit; :'", kind: mutex, culprits: self, check: blamesTheOwnerThread},
		scene{name: "between processes of a container", root: true, script: "contained '$MUTEXES shared-robust; :'", target: "/waiter", kind: mutex, culprits: []string{"/owner"}},
		scene{name: "a dead owner whose ID was reused", root: true, target: "/waiter", kind: mutex, says: "has exited", script: `contained '
			$MUTEXES shared-dead & until grep -qx waiter /proc/*/comm && ! grep -qx owner /proc/*/comm; do sleep 0.01; done
			echo $! >/proc/sys/kernel/ns_last_pid; for i in 1 2 3 4 5 6 7 8; do sleep 600 & done; wait'`},
		scene{name: "an owner that spins", kind: mutex, culprits: self, says: "it is spinning", root: true, ready: "set",
			script: `R=target $MUTEXES spins & until [ $(grep -l futex /proc/$!/task/*/wchan | wc -l) = 2 ]; do sleep 0.01; done; : >set`},
	)...)
}
