package diagnosis_test

import (
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

func TestEventFD(t *testing.T) {
	play(t,
		scene{
			name: "a stopped signaller", target: "/waiter", kind: evidence.KindStopped, culprits: []string{"/signaller"},
			script: `py 'event = os.eventfd(0)
if os.fork() == 0: name("signaller"); os.kill(os.getpid(), signal.SIGSTOP)
name("waiter"); os.eventfd_read(event)'`,
		},
		scene{
			name: "a stopped process that has another eventfd", target: "/waiter", kind: evidence.KindEventFD, says: "eventfd 3",
			script: `py 'os.eventfd(0); os.kill(os.getpid(), signal.SIGSTOP)' &
py 'name("waiter"); os.eventfd_read(os.eventfd(0))' & wait`,
		},
		scene{
			name: "a thread of a server", kind: evidence.KindIdle,
			script: `R=target py 'threading.Thread(target=os.eventfd_read, args=[os.eventfd(0)]).start(); listen().accept()'`,
		},
	)
}
