package kinds

import (
	"path"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a pipe.
const (
	PipeEmpty    Situation = "pipe_empty"
	PipeFull     Situation = "pipe_full"
	FIFOUnopened Situation = "fifo_unopened"
	FIFOFull     Situation = "fifo_full" // and only its writer has it open
)

// The doubts about which pipe it is.
const (
	DoubtOnlyPipe  Doubt = "only_pipe"
	DoubtFIFOMount Doubt = "fifo_mount"
)

var (
	pipeReadFrames  = []string{"pipe_read", "anon_pipe_read", "fifo_pipe_read", "pipe_wait_readable", "ipipe_prep", "splice_from_pipe_next"}
	pipeWriteFrames = []string{"pipe_write", "anon_pipe_write", "fifo_pipe_write", "pipe_wait_writable", "opipe_prep", "wait_for_space"}
)

// transfer returns the descriptor on which the thread waits to read or write.
func (v view) transfer() (d observe.Descriptor, writing, ok bool) {
	fd, _ := v.call.FD()
	blockedOut := v.in(pipeWriteFrames...) || v.in(socketWriteFrames...)
	switch v.call.Name {
	case "read", "readv", "preadv2", "recvfrom", "recvmsg", "recvmmsg":
	case "write", "writev", "pwritev2", "sendto", "sendmsg", "sendmmsg", "sendfile", "connect":
		writing = true
	case "vmsplice":
		writing = blockedOut
	case "splice":
		if writing = blockedOut; writing {
			fd = int(int32(v.call.Args[2]))
		}
	case "tee":
		if writing = blockedOut; writing {
			fd = int(int32(v.call.Args[1]))
		}
	default:
		return d, false, false
	}
	d, ok = v.descriptor(fd)
	return d, writing, ok
}

func pipe(v view) *Wait {
	if v.in("wait_for_partner", "fifo_open") {
		return v.wait(evidence.KindPipe, FIFOUnopened, graph.Awaits).on(v.path(), 0).ownFault().fromFrames()
	}
	inPipe := v.in(pipeReadFrames...) || v.in(pipeWriteFrames...)
	switch d, writing, known := v.transfer(); {
	case known && (d.IsPipe() || d.IsPath() && inPipe):
		w := v.pipeWait(d, writing)
		// A thread that waits for another of its own process is a worker with nothing to do.
		if len(w.Holders) == 1 && w.HeldBy(v.p.PID) && len(v.p.Threads) > 1 && !writing {
			w.Posture, w.Agency = graph.Watches, graph.Parked
		}
		return w
	case inPipe:
		writing = v.in(pipeWriteFrames...)
		if only, ok := v.onlyPipe(writing); ok && !v.call.Known {
			return v.pipeWait(only, writing).infer(graph.Inferred, DoubtOnlyPipe).fromFrames()
		}
		return v.newPipeWait(writing).fromFrames()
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

func (v view) newPipeWait(writing bool) *Wait {
	w := v.wait(evidence.KindPipe, PipeEmpty, graph.Listens).cite(observe.FDs)
	if w.Release, w.Search, w.Waking = graph.AnyHolder, Searched, Reads; writing {
		w.as(PipeFull, graph.Blocked).Waking = Writes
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

func (v view) pipeWait(d observe.Descriptor, writing bool) *Wait {
	w := v.newPipeWait(writing).on(d.Target, d.Inode)
	w.FD, w.attends = d.FD, []uint64{d.Inode}
	v.search(w, d.Key(), otherEnd(d, writing))
	if d.IsPipe() {
		w.preferOthers(v.p.PID)
	} else {
		v.fifoHolders(w, d, writing)
	}
	if w.Posture == graph.Listens && v.heldByChild(w) {
		w.Posture = graph.Awaits
	}
	return w
}

// A FIFO can be opened by anyone at any time, and a server keeps both ends so that it never reads an end of file.
func (v view) fifoHolders(w *Wait, d observe.Descriptor, writing bool) {
	w.Escape = graph.ByEvent
	both := w.HeldBy(v.p.PID)
	if w.dropHolder(v.p.PID); len(w.Holders) == 0 && d.Inode != 0 { // through a bind mount the same FIFO has another mount and path
		v.search(w, d.Key(), func(other observe.Descriptor) bool {
			return other.IsPath() && other.MountID != d.MountID && path.Base(other.Target) == path.Base(d.Target) && opposite(other, writing)
		})
		if len(w.Holders) > 0 {
			w.infer(graph.Inferred, DoubtFIFOMount)
		}
	}
	switch {
	case len(w.Holders) > 0 || !both:
	case writing:
		w.as(FIFOFull, graph.Blocked).ownFault().Search = NoSearch
	default:
		w.atRest(AwaitsClients, graph.Serves)
	}
}
