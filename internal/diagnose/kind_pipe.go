package diagnose

import (
	"cmp"
	"path"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

var (
	pipeReadFrames  = []string{"pipe_read", "anon_pipe_read", "fifo_pipe_read", "pipe_wait_readable", "ipipe_prep", "splice_from_pipe_next"}
	pipeWriteFrames = []string{"pipe_write", "anon_pipe_write", "fifo_pipe_write", "pipe_wait_writable", "opipe_prep", "wait_for_space"}
)

// transfer returns the descriptor on which the thread waits to read or write.
func (v view) transfer() (d observe.Descriptor, writing, ok bool) {
	fd, _ := v.t.Call.FD()
	blockedOut := v.in(pipeWriteFrames...) || v.in(socketWriteFrames...)
	switch v.t.Call.Name {
	case "read", "readv", "preadv2", "recvfrom", "recvmsg", "recvmmsg":
	case "write", "writev", "pwritev2", "sendto", "sendmsg", "sendmmsg", "sendfile", "connect":
		writing = true
	case "vmsplice":
		writing = blockedOut
	case "splice":
		if writing = blockedOut; writing {
			fd = int(int32(v.t.Call.Args[2]))
		}
	case "tee":
		if writing = blockedOut; writing {
			fd = int(int32(v.t.Call.Args[1]))
		}
	default:
		return d, false, false
	}
	d, ok = v.descriptor(fd)
	return d, writing, ok
}

func pipe(v view) *wait {
	if v.in("wait_for_partner", "fifo_open") {
		w := &wait{
			kind: evidence.KindPipe, rank: rankPassive, action: v.action() + ", no other end yet", resource: cmp.Or(v.path(), "a FIFO"),
			cause: "it opens a FIFO whose other end no process has opened",
		}
		return w.fromFrames("A process has the other end of the FIFO open.")
	}
	inPipe := v.in(pipeReadFrames...) || v.in(pipeWriteFrames...)
	switch d, writing, known := v.transfer(); {
	case known && (d.IsPipe() || d.IsPath() && inPipe):
		w := v.pipeWait(d, writing)
		if w.rank == rankIdle {
			return w
		}
		// A thread that waits for another of its own process is a worker with nothing to do.
		if len(w.holders) == 1 && w.holds(v.p.PID) && len(v.p.Threads) > 1 && !writing {
			w.rank = rankBackground
		}
		return w
	case inPipe:
		writing = v.in(pipeWriteFrames...)
		if only, ok := v.onlyPipe(writing); ok && !v.t.Call.Known {
			return v.pipeWait(only, writing).fromFrames("The thread waits on a FIFO, not on the process's one pipe.")
		}
		return newPipeWait(v.action(), "a pipe", writing).fromFrames("The thread's descriptor is no pipe.")
	}
	return nil
}

// onlyPipe returns the pipe that a process has open in a direction, if there is just one. Yama hides a
// thread's call from its own user, but not its wchan and descriptors.
func (v view) onlyPipe(writing bool) (only observe.Descriptor, ok bool) {
	for _, d := range v.p.Descriptors {
		if !d.IsPipe() || d.Writable() != writing {
			continue
		}
		if ok && d.Inode != only.Inode {
			return only, false
		}
		only, ok = d, true
	}
	return only, ok
}

func newPipeWait(action, resource string, writing bool) *wait {
	w := &wait{
		kind: evidence.KindPipe, rank: rankPassive, action: action + ", pipe is empty", resource: resource, relation: "written by",
		anyOne: true, seeksHolder: true, evidence: []string{observe.FDs},
		blame: "has|have the pipe open and writes|write nothing", cause: "it reads from a pipe whose writer could not be found",
	}
	if writing {
		w.rank, w.action, w.relation = rankBlocked, action+", pipe is full", "read by"
		w.blame, w.cause = "is|are not reading from a full pipe", "it writes to a full pipe whose reader could not be found"
	}
	return w
}

// otherEnd returns the test for a descriptor of the same pipe, opened the other way.
func otherEnd(d observe.Descriptor, writing bool) func(observe.Descriptor) bool {
	return func(other observe.Descriptor) bool {
		// A FIFO has a path in each mount namespace, and an inode number that is unique only on its filesystem.
		same := other.Target == d.Target && other.Inode == d.Inode || d.IsPath() && d.Inode != 0 && other.Inode == d.Inode && other.MountID == d.MountID
		return same && opposite(other, writing)
	}
}

func opposite(other observe.Descriptor, writing bool) bool {
	return writing && other.Readable() || !writing && other.Writable()
}

func (v view) pipeWait(d observe.Descriptor, writing bool) *wait {
	w := newPipeWait(v.action(), d.Target, writing)
	v.search(w, observe.FileKey{Inode: d.Inode}, otherEnd(d, writing))
	if d.IsPipe() {
		w.preferOthers(v.p.PID)
		return w
	}
	// A FIFO can be opened by anyone at any time, and a server keeps both ends so that it never reads an end of file.
	w.open = true
	both := w.holds(v.p.PID)
	w.holders = slices.DeleteFunc(w.holders, func(h holder) bool { return h.pid == v.p.PID })
	if len(w.holders) == 0 && d.Inode != 0 { // through a bind mount the same FIFO has another mount and path
		v.search(w, observe.FileKey{Inode: d.Inode}, func(other observe.Descriptor) bool {
			return other.IsPath() && other.MountID != d.MountID && path.Base(other.Target) == path.Base(d.Target) && opposite(other, writing)
		})
		if len(w.holders) > 0 {
			w.infer(likely, "The two FIFOs, which have one name and inode number, are on different filesystems.")
		}
	}
	switch {
	case len(w.holders) > 0 || !both:
	case writing:
		w.seeksHolder, w.cause = false, "it writes to a full FIFO that no other process reads"
	default:
		w.kind, w.rank, w.serving = evidence.KindIdle, rankIdle, true
	}
	return w
}

// preferOthers drops the waiting process from the holders, unless it is the only one: a forgotten
// copy of the other end matters once nobody else has it.
func (w *wait) preferOthers(pid int) {
	if len(w.holders) > 1 {
		w.holders = slices.DeleteFunc(w.holders, func(h holder) bool { return h.pid == pid })
	}
}
