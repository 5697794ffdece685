package diagnosis_test

import (
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// isolated plays scenes whose objects must go with them.
func isolated(t *testing.T, scenes ...scene) {
	t.Helper()
	for i := range scenes {
		scenes[i].root, scenes[i].target, scenes[i].script = true, "/waiter", "unshare --ipc $OBJECTS "+scenes[i].script
	}
	play(t, scenes...)
}

func TestSystemVAndPOSIXObjects(t *testing.T) {
	ipc, holder, reader := evidence.KindIPC, []string{"/holder"}, []string{"/reader"}
	isolated(t,
		scene{name: "a semaphore as a lock", script: "sem-lock", kind: ipc, culprits: holder, says: "has taken System V semaphore 1 of set 0 (key 0x5e3a0001)"},
		scene{name: "workers that take turns", script: "sem-turns", kind: evidence.KindIdle},
		scene{name: "a consumer with no work", script: "sem-work", kind: ipc, says: "key 0x5e3a0001"},
		scene{name: "a last user that has exited", script: "sem-gone", kind: ipc, says: "has exited"},
		scene{name: "a last user that is stopped", script: "sem-stopped", kind: evidence.KindStopped, culprits: holder},
		scene{name: "a full queue", script: "msg-full", kind: ipc, culprits: reader, says: "key 0x5e3a0002"},
		scene{name: "a queue's server", script: "msg-server", kind: evidence.KindIdle, says: "key 0x5e3a0002"},
		scene{name: "a queue's client", script: "msg-client", kind: evidence.KindStopped, culprits: reader},
		scene{name: "a full POSIX queue", script: "mq-full", kind: ipc, culprits: reader, says: "/jobs"},
		scene{name: "a POSIX queue's server", script: "mq-server", kind: evidence.KindIdle, says: "/jobs"},
	)
}

func TestIOUring(t *testing.T) {
	uring := evidence.KindIOUring
	play(t,
		scene{name: "nothing in flight", root: true, script: "R=target $OBJECTS uring-empty", kind: uring, culprits: []string{"target"}, says: "nothing in flight"},
		scene{name: "a read in flight", root: true, script: "R=target $OBJECTS uring-read", kind: uring, says: "1 read in flight"},
		scene{name: "a server", root: true, script: "R=target $OBJECTS uring-accept", kind: evidence.KindIdle, says: "clients on 127.0.0.1"},
	)
}

func TestUserFault(t *testing.T) {
	play(t,
		scene{name: "no handler", root: true, script: "$OBJECTS fault-alone", target: "/guest", kind: evidence.KindUserFault, culprits: []string{"/guest"},
			unknown: "holder"},
		scene{name: "a stopped handler", root: true, script: "$OBJECTS fault-stopped", target: "/guest", kind: evidence.KindStopped, culprits: []string{"/handler"}},
		scene{name: "a handler at rest", root: true, script: "$OBJECTS fault-served", target: "/handler", kind: evidence.KindIdle},
	)
}

func TestALockThatOnlyFramesShow(t *testing.T) {
	play(t, scene{name: "of a server that is not read", script: "R=target $OBJECTS backend", kind: evidence.KindRuntimeLock, says: "a lock of PostgreSQL"})
}
