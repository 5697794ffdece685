package diagnose

import (
	"cmp"
	"encoding/binary"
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
		blame:    "holds the lock and does not release it", cause: "it waits for a file lock whose holder could not be found",
		steps: []string{"Do not delete the lock file: that frees no waiter, and lets a second holder in."},
	}
	requests := v.lockRequests(w, class, d)
	if w.resource == "" && len(requests) > 0 {
		w.resource = fmt.Sprintf("inode %d on %s", requests[0].Inode, requests[0].Device)
	}
	w.resource = cmp.Or(w.resource, "a file")
	if len(requests) == 1 && (requests[0].Start != 0 || requests[0].End != math.MaxInt64) {
		w.action += ", " + byteRange(requests[0])
	}
	blocks := func(held observe.Lock) bool {
		return slices.ContainsFunc(requests, func(request observe.Lock) bool { return conflict(request, held, v.p.PID) })
	}
	// A POSIX lock belongs to the process that took it. The others belong to an open file, which that
	// process may have passed on: only the fdinfo of those who have it now shows them.
	var takers []int
	for _, held := range v.world.Locks {
		if blocks(held) && held.Class == classPOSIX {
			v.addPID(w, held.PID)
		} else if blocks(held) {
			takers = append(takers, held.PID)
		}
	}
	if len(takers) > 0 || len(w.holders)+w.more == 0 {
		v.search(w, func(other observe.Descriptor) bool { return slices.ContainsFunc(other.Locks, blocks) })
	}
	if len(w.holders) == 0 && !w.pending {
		for _, pid := range takers {
			v.addPID(w.infer(guessed, "The process that took the lock no longer has the file open or mapped."), pid)
		}
	}
	return w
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
	for _, row := range v.world.Locks {
		mine := row.PID == v.p.PID && row.Class != classOFD || class == classOFD && row.Class == classOFD
		if !row.Waiting || !mine || class != "" && row.Class != class || d.Inode != 0 && row.Inode != d.Inode {
			continue
		}
		if row.Inode == 0 { // one who breaks a lease is listed under it, without a file
			if i := slices.IndexFunc(v.world.Locks, func(l observe.Lock) bool { return l.Group == row.Group && !l.Waiting }); i >= 0 {
				row.Device, row.Inode, row.Write = v.world.Locks[i].Device, v.world.Locks[i].Inode, true
			}
		}
		row.Group = 0
		requests = add(requests, row)
	}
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
	const lockExclusive, writeLock, flockBytes = 2, 1, 24
	asked = observe.Lock{Waiting: true, Class: class, End: math.MaxInt64}
	if class == classFlock {
		asked.Write = v.t.Call.Args[1]&lockExclusive != 0
		return asked, true
	}
	if class == "" || v.t.Call.Compat {
		return asked, false
	}
	data, _ := v.memory(v.t.Call.Args[2], flockBytes) // struct flock: type, whence, start, length
	if len(data) < flockBytes {
		return asked, false
	}
	order := binary.NativeEndian
	length := int64(order.Uint64(data[16:]))
	asked.Write, asked.Start = order.Uint16(data) == writeLock, int64(order.Uint64(data[8:]))
	if length > 0 {
		asked.End = asked.Start + length - 1
	}
	return asked, order.Uint16(data[2:]) == 0 && length >= 0 // counted from the start of the file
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
