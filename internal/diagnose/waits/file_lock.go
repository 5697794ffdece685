package waits

import (
	"cmp"
	"math"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	classFlock, classPOSIX, classOFD = "FLOCK", "POSIX", "OFDLCK"
	setLockWait, setLockWait64       = 7, 14
	setOFDLockWait                   = 38
)

// FileLock is a lock or a lease on a file.
type FileLock struct {
	Path  string
	Asked *observe.Lock // nil if it is not known which of several requests is this one
	// Unseen says that the kernel lists the lock, and that no descriptor shows it.
	Unseen bool
	// Try is the call that keeps failing, if the waiter does not block.
	Try *observe.Try
}

// ID implements Resource.
func (l FileLock) ID() ID {
	if l.Try != nil {
		return ID{Kind: evidence.KindFileLock, Number: l.Try.Lock.Inode}
	}
	return ID{Kind: evidence.KindFileLock, Name: l.Path}
}

// The doubts about a lock's request and its holder.
const (
	DoubtLockMapped Doubt = "lock_mapped"
	DoubtLockTaker  Doubt = "lock_taker"
	DoubtLockFile   Doubt = "lock_file"
	DoubtLockRange  Doubt = "lock_range"
)

func (v view) lockWait(lock FileLock) *Wait {
	w := v.wait(Share, lock).cite(observe.FDs, observe.Locks)
	w.Wakers = Wakers{All: true, Searched: true}
	return w
}

func fileLock(v view) []*Wait {
	class, locking := v.lockClass()
	if !locking {
		return nil
	}
	d, _ := v.file()
	lock := FileLock{Path: cmp.Or(d.Target, v.path())}
	w := v.lockWait(lock).timed(v.in("__break_lease")) // the kernel takes a lease away after fs.lease-break-time
	if d.Target != "" && d.Inode == 0 && !v.hasOwnRow(class) {
		if d.Inode = v.inodeOfLocked(w, d); d.Inode == 0 {
			return w.one()
		}
	}
	requests := v.lockRequests(w, class, d)
	if len(requests) == 1 || len(requests) > 1 && lock.Path == "" {
		lock.Asked = &requests[0]
	}
	v.lockHolders(w, d, requests)
	lock.Unseen = len(w.Wakers.Actors) == 0 && len(w.Stamp.Owners) > 0
	w.Resource = lock
	return w.one()
}

// lockClass returns the class of lock that the thread asks for: "" if it is not known, and false if
// the thread asks for none.
func (v view) lockClass() (string, bool) {
	command, isFcntl := v.call.Args[1], v.calls("fcntl", "fcntl64")
	switch {
	case v.t.State != 'S' || v.in("fuse_*", "request_wait_answer", "rpc_*"): // a server keeps those locks
		return "", false
	case v.calls("flock"):
		return classFlock, true
	case isFcntl && (command == setLockWait || command == setLockWait64):
		return classPOSIX, true
	case isFcntl && command == setOFDLockWait:
		return classOFD, true
	}
	return "", v.in("__break_lease") || !v.call.Known && v.in("locks_lock_inode_wait", "flock_lock_inode_wait", "fcntl_setlk", "do_lock_file_wait")
}

// inodeOfLocked finds the inode of a file on the kernels whose fdinfo lacks it, before Linux 5.14. It is in the lock
// of whoever has the same path open on the same mount. It returns 0 unless there is just one.
func (v view) inodeOfLocked(w *Wait, d observe.Descriptor) uint64 {
	v.search(w, observe.FileKey{}, func(observe.Descriptor) bool { return false })
	var inodes []uint64
	for _, other := range v.lockedFiles()[d.Target] {
		if other.MountID == d.MountID {
			inodes = add(inodes, other.Locks[0].Inode)
		}
	}
	if len(inodes) != 1 {
		return 0
	}
	return inodes[0]
}

// lockedFiles returns the descriptors of the host through which a lock is held, by path.
func (s *Survey) lockedFiles() map[string][]observe.Descriptor {
	if s.index.locked == nil {
		s.index.locked = map[string][]observe.Descriptor{}
		for _, holding := range s.Look.Holdings.All() {
			for _, d := range holding.Descriptors {
				if len(d.Locks) > 0 {
					s.index.locked[d.Target] = append(s.index.locked[d.Target], d)
				}
			}
		}
	}
	return s.index.locked
}

// hasOwnRow reports whether /proc/locks has a waiter that can only be this thread, whatever its file.
func (v view) hasOwnRow(class string) bool {
	otherFile := func(t observe.Thread) bool { return t.Call.Name == v.call.Name && t.Call.Args[0] != v.call.Args[0] }
	own := func(row observe.Lock) bool { return row.PID == v.p.PID && row.Class == class }
	return class != classOFD && slices.ContainsFunc(v.locksOn(0), own) && !slices.ContainsFunc(v.p.Current, otherFile)
}

// lockHolders names those who have the locks in the way. A POSIX lock belongs to the process that took
// it. The others belong to an open file, which that process may have passed on: only the fdinfo of
// those who have it now shows them.
func (v view) lockHolders(w *Wait, own observe.Descriptor, requests []observe.Lock) {
	blocks := func(held observe.Lock) bool {
		return slices.ContainsFunc(requests, func(request observe.Lock) bool { return conflict(request, held, v.p.PID) })
	}
	var inodes []uint64
	for _, request := range requests {
		inodes = add(inodes, request.Inode)
	}
	for _, inode := range inodes {
		var passable []observe.Lock
		for _, held := range v.locksOn(inode) {
			if !blocks(held) {
				continue
			}
			if held.PID > 0 {
				w.Stamp.Owners = append(w.Stamp.Owners, held.PID)
			}
			if held.Class == classPOSIX {
				v.addPID(w, held.PID)
			} else {
				passable = append(passable, held)
			}
		}
		if len(passable) == 0 && len(w.Wakers.Actors)+w.Wakers.Missing > 0 {
			continue
		}
		v.search(w, observe.FileKey{Inode: inode}, func(other observe.Descriptor) bool { return slices.ContainsFunc(other.Locks, blocks) })
		// An open file's own lock is never in its way, as when it asks to turn a shared lock into an exclusive one.
		if slices.ContainsFunc(own.Locks, blocks) && len(w.Wakers.Actors) > 1 {
			w.preferOthers()
		}
		if len(w.Wakers.Actors) == 0 && v.Look.Holdings != nil {
			v.lockTakers(w, passable)
		}
	}
	for _, h := range w.Wakers.Actors { // /proc/locks is read in pieces, and can skip a row on a busy host
		w.Stamp.Owners = append(w.Stamp.Owners, h.PID)
	}
}

// locksOn returns the distinct rows of /proc/locks for an inode number, or with 0 those of all waiters.
func (s *Survey) locksOn(inode uint64) []observe.Lock {
	if s.index.locks != nil {
		return s.index.locks[inode]
	}
	s.index.locks = map[uint64][]observe.Lock{}
	seen := map[observe.Lock]bool{}
	var held observe.Lock
	for _, row := range s.Look.Locks {
		if !row.Waiting {
			held = row
		} else if row.Inode == 0 && row.Group == held.Group { // one who breaks a lease is listed under it, without a file
			row.Device, row.Inode, row.Write = held.Device, held.Inode, true
		}
		if row.Group = 0; seen[row] || row.Inode == 0 {
			continue
		}
		seen[row], s.index.locks[row.Inode] = true, append(s.index.locks[row.Inode], row)
		if row.Waiting {
			s.index.locks[0] = append(s.index.locks[0], row)
		}
	}
	return s.index.locks[inode]
}

// lockTakers turns to the processes that took locks which no descriptor shows. The PID in a row outlives its process,
// so one that can be seen to have nothing to do with the file is not named.
func (v view) lockTakers(w *Wait, locks []observe.Lock) {
	for _, held := range locks[:min(len(locks), MaxHolders)] {
		switch p := v.Look.Process(held.PID); {
		case p == nil:
			if _, tried := v.Look.Processes[held.PID]; !tried && held.PID > 0 {
				w.leaveOut(held.PID)
			}
		case v.lacksOf(p, observe.Maps):
		case slices.ContainsFunc(p.Maps, func(m observe.Mapping) bool { return m.Inode == held.Inode }):
			v.addPID(w.infer(Inferred, DoubtLockMapped), p.PID)
		case !p.Zombie && !p.Readings.Outcome(observe.FDs).IsOK():
			v.addPID(w.guess(DoubtLockTaker), p.PID)
		}
	}
}

// Contenders returns the processes that /proc/locks lists as waiting on a file on which a process holds a lock.
func (s *Survey) Contenders(n *Node) (pids []int) {
	for _, row := range s.locksOn(0) {
		holds := func(d observe.Descriptor) bool {
			return slices.ContainsFunc(d.Locks, func(held observe.Lock) bool { return conflict(row, held, row.PID) })
		}
		if row.PID > 0 && row.PID != n.PID && (n.opens(row.Inode, holds) || n.opens(0, holds)) {
			pids = add(pids, row.PID)
		}
	}
	return pids
}

// lockRequests returns the waiter rows that may be this thread's. Files are matched by the device and
// inode that the lock code prints, never by stat: on btrfs and overlayfs the two disagree.
func (v view) lockRequests(w *Wait, class string, d observe.Descriptor) (requests []observe.Lock) {
	for _, row := range v.locksOn(d.Inode) {
		mine := row.PID == v.p.PID && row.Class != classOFD || class == classOFD && row.Class == classOFD
		if row.Waiting && mine && (class == "" || row.Class == class) {
			requests = append(requests, row)
		}
	}
	mount, _ := v.p.MountByID(d.MountID)
	requests = narrow(requests, func(l observe.Lock) bool { return l.Device == mount.Device })
	if len(requests) == 1 {
		return requests
	}
	// Several rows fit, or none: /proc/locks hides a queue whose holder is outside this PID namespace, and Linux
	// 5.10 lists only the first waiter.
	asked, known := v.askedLock(class)
	if len(requests) == 0 && known && d.Inode != 0 {
		asked.Device, asked.Inode = mount.Device, d.Inode
		w.infer(Inferred, DoubtLockFile)
		return []observe.Lock{asked}
	}
	requests = narrow(requests, func(l observe.Lock) bool {
		return known && l.Write == asked.Write && l.Start == asked.Start && l.End == asked.End
	})
	if len(requests) > 1 {
		w.infer(Guessed, DoubtLockRange)
	}
	return requests
}

// narrow keeps the locks that fit, unless none does.
func narrow(locks []observe.Lock, fits func(observe.Lock) bool) []observe.Lock {
	if !slices.ContainsFunc(locks, fits) {
		return locks
	}
	return slices.DeleteFunc(locks, func(l observe.Lock) bool { return !fits(l) })
}

// askedLock decodes the arguments of the call.
func (v view) askedLock(class string) (asked observe.Lock, known bool) {
	const lockExclusive = 2
	asked = observe.Lock{Waiting: true, Class: class, End: math.MaxInt64}
	if class == classFlock {
		asked.Write = v.call.Args[1]&lockExclusive != 0
		return asked, true
	}
	if class == "" || v.call.Compat {
		return asked, false
	}
	got := v.peek(observe.ShapeFlock, v.call.Args[2], 0)
	asked.Write, asked.Start, asked.End = got.Lock.Write, got.Lock.Start, got.Lock.End
	return asked, got.Known
}

// conflict reports whether a lock that is held stands in the way of a request by a process.
func conflict(request, held observe.Lock, pid int) bool {
	family := func(l observe.Lock) string {
		switch l.Class {
		case classOFD:
			return classPOSIX
		case "DELEG":
			return "LEASE"
		}
		return l.Class
	}
	own := request.Class == classPOSIX && held.Class == classPOSIX && held.PID == pid
	return !held.Waiting && !own && family(request) == family(held) && held.Device == request.Device && held.Inode == request.Inode &&
		(request.Write || held.Write) && held.Start <= request.End && request.Start <= held.End
}
