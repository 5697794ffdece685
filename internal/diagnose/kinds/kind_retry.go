package kinds

import (
	"cmp"
	"path"
	"slices"
	"syscall"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a loop that tries, fails and tries again.
const (
	RetriesLock    Situation = "retries_lock"
	RetriesConnect Situation = "retries_connect"
	RetriesBind    Situation = "retries_bind"
	RetriesCreate  Situation = "retries_create" // of a file whose being there is the lock
	RetriesCall    Situation = "retries_call"
)

// maxRetries caps the failing calls of one process that are followed.
const maxRetries = 8

// retries finds the calls that failed each time while the process was watched.
func retries(v view, _ *Node) (waits []*Wait) {
	tries := v.p.Watched.Tries
	for i := range tries {
		try := &tries[i]
		same := func(other observe.Try) bool { return sameAim(try, &other) }
		if try.Err == 0 || len(waits) == maxRetries || matchesAny(cmp.Or(try.Address, try.Path, "-"), needlessPaths...) ||
			slices.ContainsFunc(tries, func(other observe.Try) bool { return other.Err == 0 && same(other) }) ||
			slices.ContainsFunc(tries[:i], func(other observe.Try) bool { return other.Err == try.Err && same(other) }) {
			continue
		}
		total := *try // a runtime moves a task from thread to thread
		for _, other := range tries[i+1:] {
			if other.Err == try.Err && same(other) {
				total.Count, total.Last = total.Count+other.Count, max(total.Last, other.Last)
			}
		}
		if w := v.retry(&total, uint64(i)); w != nil {
			w.Waiters[0].TID, w.Conduct = try.TID, graph.Ticks
			if t := v.p.Thread(try.TID); t != nil {
				w.Threads = []*observe.Thread{t}
			}
			waits = append(waits, w)
		}
	}
	return waits
}

// sameAim reports whether two calls are after the same thing. A connect to another address of the same port is,
// as a name can have several.
func sameAim(x, y *observe.Try) bool {
	switch {
	case x.Lock != nil && y.Lock != nil:
		return *x.Lock == *y.Lock
	case x.Call != y.Call:
		return false
	case portOf(x.Address) != 0:
		return portOf(x.Address) == portOf(y.Address)
	}
	return x.Address == y.Address && x.Path == y.Path && (x.Address+x.Path != "" || x.FD == y.FD)
}

func (v view) retry(try *observe.Try, id uint64) *Wait {
	fails := func(errs ...syscall.Errno) bool { return slices.Contains(errs, try.Err) }
	w := v.task(evidence.KindRetry, RetriesCall, graph.Retries, id).describeTry(try)
	switch {
	case try.Lock != nil && fails(syscall.EAGAIN, syscall.EACCES):
		return v.retriesLock(try, id)
	case try.Call == "connect" && fails(syscall.ECONNREFUSED, syscall.ENOENT, syscall.EHOSTUNREACH, syscall.ETIMEDOUT, syscall.EAGAIN):
		w.Situation, w.Fault = RetriesConnect, graph.OfNobody
	case try.Call == "bind" && fails(syscall.EADDRINUSE):
		w.Situation, w.Follow, w.Excuse = RetriesBind, graph.Expects, graph.Unseen
		v.addPortHolders(w, try.Address)
	case fails(syscall.EEXIST) && matchesAny(try.Call, "open*", "creat", "link*", "symlink*", "mknod*"):
		w.Situation, w.Follow = RetriesCreate, graph.Awaits
		v.addFileHolders(w, try)
	case fails(syscall.EAGAIN) && matchesAny(try.Call, "write", "writev") && v.p.Descriptors[try.FD].IsPipe():
		w = v.asTask(v.pipeWait(v.p.Descriptors[try.FD], true), id).cite(observe.Calls)
		w.Call = try.Call
	case fails(syscall.EMFILE, syscall.ENFILE, syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.ENOMEM, syscall.EIO, syscall.ESTALE),
		fails(syscall.EAGAIN) && matchesAny(try.Call, "clone*", "fork", "vfork"), fails(syscall.EBUSY, syscall.ETXTBSY):
		w.ownFault()
	default:
		return nil
	}
	return w
}

func (v view) retriesLock(try *observe.Try, id uint64) *Wait {
	w := v.asTask(v.lockWait(RetriesLock, graph.Retries), id).describeTry(try)
	own := v.p.Descriptors[try.FD]
	if own.Inode != try.Lock.Inode {
		own = observe.Descriptor{}
	}
	w.Lock, w.Object, w.Resource.ID = try.Lock, cmp.Or(own.Target, try.Path), try.Lock.Inode
	v.lockHolders(w, own, []observe.Lock{*try.Lock})
	for _, h := range w.Holders { // the loop has closed the file, and its holder has the whole path
		if p := v.World.Process(h.Process.PID); p != nil && own.Target == "" {
			for _, d := range p.Descriptors {
				if len(d.Locks) > 0 && d.Locks[0].Inode == try.Lock.Inode {
					w.Object = d.Target
				}
			}
		}
	}
	free := len(w.Holders)+w.Missing+len(w.Owners) == 0 && w.Search != Pending && v.World.Readings.Outcome(observe.Locks).IsOK()
	if free || v.otherOwners(v.earlierTask(w), w) {
		w.atRest(Queues, graph.Works).Kind, w.Conduct = evidence.KindRunning, graph.Toils
	}
	return w
}

// earlierTask returns a task's wait as the earlier look had it, or nil.
func (v view) earlierTask(w *Wait) *Wait {
	if v.Earlier == nil || v.Earlier.Nodes[v.p.PID] == nil {
		return nil
	}
	for _, then := range v.Earlier.Nodes[v.p.PID].Waits {
		if then.Waiters[0].Task == w.Waiters[0].Task {
			return then
		}
	}
	return nil
}

// addPortHolders adds those who have a socket bound to an address.
func (v view) addPortHolders(w *Wait, address string) {
	inodes, tried := v.p.Bound[address]
	if !tried && !v.blind {
		need := v.Needs.Read(observe.BoundSockets, v.p.PID)
		need.Names = add(need.Names, address)
		w.pending(true)
	}
	for _, inode := range inodes {
		v.search(w.cite(observe.BoundSockets), observe.FileKey{Inode: inode}, observe.Descriptor.IsSocket)
	}
}

// addFileHolders adds those who have a lock file open. Its maker need not keep it so, and may be gone.
func (v view) addFileHolders(w *Wait, try *observe.Try) {
	w.cite(observe.Holders).infer(graph.Inferred, "").pending(v.World.Holdings == nil && !v.blind)
	file := *cmp.Or(try.File, &observe.Descriptor{Target: path.Join(try.Folder, try.Path)})
	w.Unopened = file.Inode != 0 && v.World.Readings.Outcome(observe.Holders).IsOK()
	for _, holding := range v.World.Holdings.All() {
		for _, d := range holding.Descriptors {
			same, known := observe.SameFile(v.p, file, v.World.Process(holding.PID), d)
			if !same && known {
				continue
			}
			if w.Unopened = false; holding.PID != v.p.PID {
				if v.addHolder(w, holderOf(&holding)); !known {
					w.infer(graph.Guessed, "")
				}
			}
			break
		}
	}
}
