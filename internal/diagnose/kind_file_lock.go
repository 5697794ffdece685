package diagnose

import (
	"cmp"
	"fmt"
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

// lockClass returns the class of lock that the thread asks for: "" if it is not known, and false if
// the thread asks for none.
func (v view) lockClass() (string, bool) {
	command, isFcntl := v.t.Call.Args[1], v.calls("fcntl", "fcntl64")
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
	return "", v.in("__break_lease") || !v.t.Call.Known && v.in("locks_lock_inode_wait", "flock_lock_inode_wait", "fcntl_setlk", "do_lock_file_wait")
}

func fileLock(v view) *wait {
	class, locking := v.lockClass()
	if !locking {
		return nil
	}
	d, _ := v.file()
	w := &wait{
		kind: evidence.KindFileLock, rank: rankLock, action: v.action(), resource: cmp.Or(d.Target, v.path()), relation: "held by", seeksHolder: true,
		evidence: []string{observe.FDs, observe.Locks},
		blame:    "holds|hold the lock", cause: "it waits for a file lock whose holder could not be found",
		steps: []string{"Do not delete the lock file: that frees no waiter, and lets a second holder in."},
	}
	requests := v.lockRequests(w, class, d)
	if w.resource == "" && len(requests) > 0 {
		w.resource = fmt.Sprintf("inode %d on %s", requests[0].Inode, requests[0].Device)
	}
	w.resource = cmp.Or(w.resource, "a file")
	w.blame += " on " + w.resource
	if len(requests) == 1 && (requests[0].Start != 0 || requests[0].End != math.MaxInt64) {
		w.action += ", " + byteRange(requests[0])
	}
	blocks := func(held observe.Lock) bool {
		return slices.ContainsFunc(requests, func(request observe.Lock) bool { return conflict(request, held, v.p.PID) })
	}
	w.open = v.in("__break_lease") // the kernel takes a lease away after fs.lease-break-time
	if len(requests) > 0 {
		v.lockHolders(w, d, requests, blocks)
	}
	return w
}

// lockHolders names those who have the locks in the way. A POSIX lock belongs to the process that took
// it. The others belong to an open file, which that process may have passed on: only the fdinfo of
// those who have it now shows them.
func (v view) lockHolders(w *wait, own observe.Descriptor, requests []observe.Lock, blocks func(observe.Lock) bool) {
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
				w.owners = append(w.owners, held.PID)
			}
			if held.Class == classPOSIX {
				v.addPID(w, held.PID)
			} else {
				passable = append(passable, held)
			}
		}
		if len(passable) == 0 && len(w.holders)+w.more > 0 {
			continue
		}
		v.search(w, observe.FileKey{Inode: inode}, func(other observe.Descriptor) bool { return slices.ContainsFunc(other.Locks, blocks) })
		// An open file's own lock is never in its way, as when it asks to turn a shared lock into an exclusive one.
		if slices.ContainsFunc(own.Locks, blocks) && len(w.holders) > 1 {
			w.preferOthers(v.p.PID)
		}
		if len(w.holders) == 0 && !w.pending {
			v.lockTakers(w, passable)
		}
	}
	for _, h := range w.holders { // /proc/locks is read in pieces, and can skip a row on a busy host
		w.owners = append(w.owners, h.pid)
	}
}

// lockTakers turns to the processes that took locks which no descriptor shows. The PID in a row outlives
// its process, so one that can be seen to have nothing to do with the file is not named.
func (v view) lockTakers(w *wait, locks []observe.Lock) {
	for _, held := range locks[:min(len(locks), maxWidth)] {
		p := v.world.Process(held.PID)
		if p == nil {
			w.pending = held.PID > 0 && v.pin(held.PID) || w.pending
			continue
		}
		maps, pending := v.mappings(p)
		switch {
		case pending:
			w.pending = true
		case slices.ContainsFunc(maps, func(m observe.Mapping) bool { return m.Inode == held.Inode }):
			v.addPID(w.infer(likely, "The lock stays after the process has unmapped the file."), p.PID)
		case !p.Zombie && !p.Readings.Outcome(observe.FDs).IsOK():
			v.addPID(w.infer(guessed, "The process does not have the file open: it passed the lock on, or its PID was reused."), p.PID)
		}
	}
	if len(w.holders) == 0 && len(locks) > 0 {
		w.cause = "it waits for a lock on " + w.resource + " that no visible descriptor holds; a mapping, a descriptor in transit or a process out of sight can keep one"
	}
}

func byteRange(l observe.Lock) string {
	if l.End == math.MaxInt64 {
		return fmt.Sprintf("bytes %d to the end", l.Start)
	}
	return fmt.Sprintf("bytes %d to %d", l.Start, l.End)
}

// lockRequests returns the waiter rows that may be this thread's. Files are matched by the device and
// inode that the lock code prints, never by stat: on btrfs and overlayfs the two disagree.
func (v view) lockRequests(w *wait, class string, d observe.Descriptor) (requests []observe.Lock) {
	for _, row := range v.locksOn(d.Inode) {
		mine := row.PID == v.p.PID && row.Class != classOFD || class == classOFD && row.Class == classOFD
		if row.Waiting && mine && (class == "" || row.Class == class) {
			requests = append(requests, row)
		}
	}
	w.queued = len(requests) > 0 && class != classOFD // an OFD row does not say whose it is
	mount, _ := v.p.MountByID(d.MountID)
	requests = narrow(requests, func(l observe.Lock) bool { return l.Device == mount.Device })
	if len(requests) == 1 {
		return requests
	}
	// Several rows fit, or none: /proc/locks hides a queue whose holder is outside this PID namespace.
	asked, known := v.askedLock(class)
	if len(requests) == 0 && known && d.Inode != 0 {
		asked.Device, asked.Inode = mount.Device, d.Inode
		w.infer(likely, "The thread's lock request is for another file than its descriptor's.")
		return []observe.Lock{asked}
	}
	requests = narrow(requests, func(l observe.Lock) bool {
		return known && l.Write == asked.Write && l.Start == asked.Start && l.End == asked.End
	})
	if len(requests) > 1 {
		w.infer(guessed, "The thread's request is for a range that these processes do not hold.")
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
		asked.Write = v.t.Call.Args[1]&lockExclusive != 0
		return asked, true
	}
	if class == "" || v.t.Call.Compat {
		return asked, false
	}
	got := v.peek(observe.ShapeFlock, v.t.Call.Args[2], 0)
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
