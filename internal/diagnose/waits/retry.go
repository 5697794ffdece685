package waits

import (
	"cmp"
	"path"
	"slices"
	"syscall"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Retry is what a loop asks for in a call that keeps failing.
type Retry struct {
	Try  *observe.Try
	Name string
	// Unopened says that every process was searched for this very lock file, and that none has it open.
	Unopened bool
	// Limit or Inotify is set if the call fails for that.
	Limit   *observe.Limit
	Inotify *observe.InotifyLimits
}

// ID implements Resource.
func (r Retry) ID() ID { return ID{Kind: evidence.KindRetry, Name: r.Name} }

// retries finds the calls that failed each time while the process was watched.
func retries(v view) (found []*Wait) {
	const maxRetries = 8
	type aim struct {
		call, name string
		number     int
		lock       observe.Lock
	}
	aimOf := func(try *observe.Try) aim {
		switch {
		case try.Lock != nil:
			return aim{lock: *try.Lock}
		case portOf(try.Address) != 0: // a name can have several addresses
			return aim{call: try.Call, number: int(portOf(try.Address))}
		case try.Address+try.Path != "":
			return aim{call: try.Call, name: try.Address + try.Path}
		}
		return aim{call: try.Call, number: try.FD}
	}
	tries, succeeded, failed := v.p.Watched.Tries, map[aim]bool{}, map[aim]*observe.Try{}
	for i := range tries {
		succeeded[aimOf(&tries[i])] = succeeded[aimOf(&tries[i])] || tries[i].Err == 0
	}
	var totals []*observe.Try
	for _, try := range tries {
		switch total := failed[aimOf(&try)]; {
		case succeeded[aimOf(&try)], !v.holdsUp(&try):
		case total == nil:
			failed[aimOf(&try)], totals = &try, append(totals, &try)
		default: // a runtime moves a task from thread to thread
			total.Count, total.Last = total.Count+try.Count, max(total.Last, try.Last)
		}
	}
	for _, try := range totals[:min(len(totals), maxRetries)] {
		if w := v.retry(try); w != nil {
			found = append(found, v.fromWatch(w, try))
		}
	}
	return found
}

// holdsUp reports whether a failure is one that keeps a program from going on, and not a way to ask a question.
func (v view) holdsUp(try *observe.Try) bool {
	fails := func(errs ...syscall.Errno) bool { return slices.Contains(errs, try.Err) }
	switch {
	case try.Lock != nil:
		return fails(syscall.EAGAIN, syscall.EACCES)
	case (try.Call == "connect" || fails(syscall.EPIPE)) && v.getsOnWithout(try):
		return false
	case try.Call == "connect":
		return fails(syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.ETIMEDOUT, syscall.EAGAIN, syscall.ENOENT) && !known.IsProbe(try)
	case fails(syscall.ENOENT):
		return v.spinsOn(try)
	case fails(syscall.EPIPE): // on a socket, a server meets that once for each client that has left
		return try.Count > 1 && v.p.Descriptors[try.FD].IsPipe()
	case fails(syscall.EEXIST):
		return known.Match(try.Call, "open*", "creat", "link*", "symlink*", "mknod*")
	case fails(syscall.EAGAIN):
		return known.Match(try.Call, "clone*", "fork", "vfork") || known.Match(try.Call, "write", "writev") && v.p.Descriptors[try.FD].IsPipe()
	}
	return fails(syscall.EADDRINUSE, syscall.EMFILE, syscall.ENFILE, syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.ENOMEM,
		syscall.EIO, syscall.ESTALE, syscall.EBUSY, syscall.ETXTBSY)
}

// neverPauses reports whether a call was made so often that its loop can have no pause.
func (v view) neverPauses(try *observe.Try) bool {
	const inShortestWatch = 100
	return try.Count >= inShortestWatch*v.p.Watched.Times
}

// spinsOn reports whether a thread does little else than look for one file that is not there, without a pause.
func (v view) spinsOn(try *observe.Try) bool {
	others := 0
	for _, other := range v.p.tries[try.TID] {
		if other.Path != try.Path {
			others += other.Count
		}
	}
	return try.Child == "" && try.Path != "" && !known.IsProbe(try) && v.neverPauses(try) &&
		others < try.Count/2 && v.p.Round(try.TID).Work == nil
}

// getsOnWithout reports whether a thread does its work though a call fails. A library tries the socket of a local daemon
// that may not be installed, and a server goes on with its clients while it cannot deliver its metrics or its log.
func (v view) getsOnWithout(try *observe.Try) bool {
	local := try.Err == syscall.ENOENT || try.Err == syscall.EPIPE
	return slices.ContainsFunc(v.p.tries[try.TID], func(other *observe.Try) bool {
		onTCP := v.p.Sockets[v.p.Descriptors[other.FD].Inode].Protocol == "tcp"
		return accepted(*other) || local && onTCP && other.Err == 0 && other.Returned > 0
	})
}

func accepted(try observe.Try) bool { return try.Err == 0 && known.Match(try.Call, "accept*") }

// mayOnlyLog reports whether writes to a pipe may be the log of a server that works on. A loop that is stuck beside a
// listener looks the same, unless it never pauses while no client comes.
func (v view) mayOnlyLog(try *observe.Try) bool {
	return slices.ContainsFunc(v.sockets(), isService) && (!v.neverPauses(try) || slices.ContainsFunc(v.p.Watched.Tries, accepted))
}

// fromWatch makes a wait that of the loop whose call was watched. A thread that was in it is its waiter too.
func (v view) fromWatch(w *Wait, try *observe.Try) *Wait {
	v.ofProcess(w).timed(true).cite(observe.Calls)
	w.Age = v.Look.Clock.Monotonic - v.p.Watched.Began
	if try != nil {
		w.Call, w.FD, w.Age = try.Call, try.FD, w.Age-try.First
		if t := v.p.Thread(try.TID); t != nil && try.Child == "" {
			w.Threads, w.Task = []*observe.Thread{t}, v.p.taskByTID[t.TID]
			v.p.addWaitOf(ActorOf(v.p.Process, t.TID), w)
		}
	}
	if len(w.Stamp.Owners) == 0 { // no try got through
		w.Stamp.Age = w.Age
	}
	return w
}

func (v view) retry(try *observe.Try) *Wait {
	retry := Retry{Try: try, Name: v.p.ObjectOf(try)}
	w := v.wait(Share, retry)
	switch {
	case try.Lock != nil:
		return v.retriesLock(try)
	case try.Err == syscall.EAGAIN && known.Match(try.Call, "write*"):
		return v.pipeWait(v.p.Descriptors[try.FD], true)
	case try.Err == syscall.EPIPE && v.mayOnlyLog(try):
		return v.wait(Answer, retry).fromOutside()
	case try.Err == syscall.ENOENT && try.Call != "connect": // it spins, whatever it lacks
		w.OwnFault = true
	case try.Err == syscall.EADDRINUSE:
		v.addPortHolders(w, try.Address)
	case try.Err == syscall.EEXIST:
		retry.Unopened = v.addFileHolders(w, try)
	case try.Err == syscall.EAGAIN && try.Call != "connect":
		retry.Limit = v.limit(observe.PIDsController, observe.Limit.Reached)
	case known.Match(try.Call, "inotify_*") && !v.hostLacks(observe.Inotify):
		retry.Inotify = &v.Look.Inotify
	}
	if w.Resource, w.Fault = retry, FailingCall; len(w.Wakers.Actors)+w.Wakers.Missing == 0 {
		w.Wants = Resume
	}
	return w
}

func (v view) retriesLock(try *observe.Try) *Wait {
	own := v.p.Descriptors[try.FD]
	if own.Inode != try.Lock.Inode {
		own = observe.Descriptor{}
	}
	lock := FileLock{Path: cmp.Or(own.Target, try.Path), Asked: try.Lock, Try: try}
	w := v.lockWait(lock)
	v.lockHolders(w, own, []observe.Lock{*try.Lock})
	for _, a := range w.Wakers.Actors { // the loop has closed the file, and its holder has the whole path
		if p := v.Look.Process(a.PID); p != nil && own.Target == "" {
			for _, d := range p.Descriptors {
				if len(d.Locks) > 0 && d.Locks[0].Inode == try.Lock.Inode {
					lock.Path = d.Target
				}
			}
		}
	}
	if w.Resource = lock; len(w.Stamp.Owners) == 0 && v.Look.Holdings != nil && v.Look.Readings.Outcome(observe.Locks).IsOK() {
		return nil // the lock is free now
	}
	return w
}

// addPortHolders adds those who have a socket bound to an address.
func (v view) addPortHolders(w *Wait, address string) {
	inodes, tried := v.p.Bound[address]
	if !tried && !v.blind && address != "" {
		need := v.Needs.Read(observe.BoundSockets, v.p.PID)
		need.Names = add(need.Names, address)
	}
	for _, inode := range inodes {
		v.search(w.cite(observe.BoundSockets), observe.FileKey{Inode: inode}, observe.Descriptor.IsSocket)
	}
}

// addFileHolders adds those who have a lock file open, and reports whether it is shown that nobody has. Its maker need
// not keep it open, and may be gone.
func (v view) addFileHolders(w *Wait, try *observe.Try) (unopened bool) {
	file := *cmp.Or(try.File, &observe.Descriptor{Target: path.Join(try.Folder, try.Path)})
	unopened = file.Inode != 0 && v.Look.Readings.Outcome(observe.Holders).IsOK()
	w.cite(observe.Holders).infer(Inferred, "")
	for _, holding := range v.Look.Holdings.All() {
		for _, d := range holding.Descriptors {
			same, isKnown := observe.SameFile(v.p.Process, file, v.Look.Process(holding.PID), d)
			if !same && isKnown {
				continue
			}
			if unopened = false; holding.PID != v.p.PID {
				if v.addWaker(w, holderOf(&holding)); !isKnown {
					w.guess("")
				}
			}
			break
		}
	}
	return unopened
}
