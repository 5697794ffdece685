package kinds

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a kernel lock that was found.
const (
	KernelLockOwned  Situation = "kernel_lock_owned"
	KernelLockShared Situation = "kernel_lock_shared" // readers have it, and the kernel only counts them
)

// The doubts about who has a kernel lock.
const (
	DoubtReaders     Doubt = "readers"
	DoubtKernelOwner Doubt = "kernel_owner"
)

// stillOwnerAfter is how long a lock must stay with an owner that does not run, before it is more than contention.
const stillOwnerAfter = 400 * time.Millisecond

// rtnlTakers ask for RTNL. They name it on the kernels that do not know the names of their variables.
var rtnlTakers = []string{"rtnl_*", "rtnetlink_*", "devinet_ioctl", "dev_ioctl", "dev_ifconf", "dev_ethtool", "__dev_ethtool"}

// ownedLock is the wait of a thread that cannot be interrupted, and is in the queue of a mutex or a rwsem.
func ownedLock(v view) *Wait {
	if v.t.State != 'D' {
		return nil
	}
	return v.queuedOnLock()
}

// interruptibleLock looks for a lock behind any other wait that is not known.
func interruptibleLock(v view) *Wait {
	if v.t.State != 'S' {
		return nil
	}
	return v.queuedOnLock()
}

func (v view) queuedOnLock() *Wait {
	wait, _ := v.kernelWait()
	lock := wait.Lock
	if lock == nil {
		return nil
	}
	w := v.wait(evidence.KindKernelLock, KernelLockOwned, graph.Behind).cite(observe.KernelWaits)
	if lock.Guards == observe.GuardsAddressSpace {
		w.Kind = evidence.KindMmapLock
	}
	if v.t.State == 'S' {
		w.Posture = graph.Locked
	}
	w.on(v.lockObject(lock), 0).Guards = lock.Guards
	w.Count, w.Limit, w.Follow, w.Search = lock.Waiters, lock.Readers, graph.Watches, Searched
	switch {
	case lock.Readers > 0:
		// The lock has moved on if it has both a new first waiter and a new last reader.
		w.Situation, w.Owners = KernelLockShared, []int{-lock.Next, lock.Owner.TID}
		for _, candidate := range lock.Candidates {
			v.addThread(w, candidate)
		}
		w.onlyCandidates(DoubtReaders)
	case lock.Owner.TID != 0:
		w.Owners = []int{lock.Owner.TID}
		v.addThread(w, lock.Owner)
	default:
		w.Owners = []int{-lock.Next}
	}
	if len(w.Holders) == 0 {
		w.Fault = graph.OfNobody
	}
	v.settleOwner(w, wait)
	return w
}

func (v view) lockObject(lock *observe.KernelLock) string {
	taker, _ := v.lockTaker()
	switch {
	case lock.Process != 0:
		return strconv.Itoa(lock.Process)
	case lock.Variable != "":
		return lock.Variable
	case lock.Guards == observe.GuardsGlobal && matches(taker.Function, rtnlTakers...):
		return "rtnl_mutex"
	case lock.Guards == observe.GuardsPipe && lock.File.Path == "":
		return fmt.Sprintf("pipe:[%d]", lock.File.Inode)
	}
	return v.p.NameOf(lock.File)
}

// addThread adds a holder that is one thread. The only thread of a process goes by the name of its process.
func (v view) addThread(w *Wait, thread observe.Seed) {
	p := v.World.Process(thread.PID)
	switch {
	case p == nil:
		v.addPID(w, thread.PID)
	case p.Thread(thread.TID) == nil || p.Thread(thread.TID).Dead():
		w.changed()
	case len(p.Threads) == 1:
		v.addHolder(w, ActorOf(p, 0))
	default:
		v.addHolder(w, ActorOf(p, thread.TID))
	}
}

// onlyCandidates ends a chain at the holders, so that neither they nor what they wait for get any blame.
func (w *Wait) onlyCandidates(doubt Doubt) {
	const never = graph.Dead + 2
	w.Follow, w.Escape = never, graph.ByEvent
	w.infer(graph.Guessed, doubt)
}

// settleOwner lets a wait count only once its lock is known to have stayed in the same hands. The owner of a hot lock
// is read after it has let go, and would be blamed for whatever it does next.
func (v view) settleOwner(w *Wait, wait observe.KernelWait) {
	needed, seen := stillOwnerAfter, wait.At-wait.Since
	if owner := v.World.Process(wait.Lock.Owner.PID); owner != nil && wait.Lock.Readers == 0 && len(w.Holders) == 1 {
		t := owner.Thread(wait.Lock.Owner.TID)
		began := v.view(owner, nil).since(t)
		switch {
		case t.State == 'R' || Moved(owner, t):
			needed = ripeAfter
		case t.State == 'S' && slices.Contains(callsAtRest, t.Call.Name):
			// A few locks outlive the call that took them, and go on naming its thread.
			w.onlyCandidates(DoubtKernelOwner)
		case len(began) > 0:
			seen = max(seen, wait.At-began[0])
		}
	}
	switch left := needed - seen; {
	case left <= needed/10:
	case v.World.Rereads < MaxRereads && (v.World.Patience >= left || v.World.Rereads == 0):
		w.Unripe = left
	default:
		w.onlyCandidates(DoubtKernelOwner)
	}
}

// callsAtRest are those in which a thread sleeps with no lock of the kernel.
var callsAtRest = []string{
	"nanosleep", "clock_nanosleep", "pause", "futex", "wait4", "waitid", "poll", "ppoll", "select", "pselect6",
	"epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigsuspend", "rt_sigtimedwait",
}

// InSameQueue reports whether two waits are for one kernel lock.
func (w *Wait) InSameQueue(other *Wait) bool {
	found := w.Situation == KernelLockOwned || w.Situation == KernelLockShared
	return found && w.Situation == other.Situation && w.Guards == other.Guards && w.Object == other.Object &&
		slices.Equal(w.Owners, other.Owners)
}
