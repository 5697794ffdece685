package waits

import (
	"path"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Pipe is a pipe or a FIFO.
type Pipe struct {
	Name  string
	Inode uint64
	// Unopened says that it is a FIFO whose other end nobody has opened yet.
	Unopened bool
}

// ID implements Resource.
func (p Pipe) ID() ID { return ID{Kind: evidence.KindPipe, Number: p.Inode, Name: p.Name} }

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

func pipe(v view) []*Wait {
	if v.in("wait_for_partner", "fifo_open") {
		return v.wait(Data, Pipe{Name: v.path(), Unopened: true}).fromOutside().fromFrames().one()
	}
	inPipe := v.in(pipeReadFrames...) || v.in(pipeWriteFrames...)
	switch d, writing, isKnown := v.transfer(); {
	case isKnown && (d.IsPipe() || d.IsPath() && inPipe):
		return v.pipeWait(d, writing).one()
	case inPipe:
		writing = v.in(pipeWriteFrames...)
		if only, ok := v.onlyPipe(writing); ok && !v.call.Known {
			return v.pipeWait(only, writing).infer(Inferred, DoubtOnlyPipe).fromFrames().one()
		}
		return v.pipeWait(observe.Descriptor{FD: -1}, writing).fromFrames().one()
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
	if !writing && slices.Contains(v.World.Outputs, d.Inode) { // it waits for this very report
		return v.wait(Nothing, CPU{})
	}
	w := v.wait(Output, Pipe{Name: d.Target, Inode: d.Inode}).cite(observe.FDs)
	if w.FD, w.Wakers.Searched = d.FD, true; writing {
		w.Wants = Room
	} else {
		w.reads = []uint64{d.Inode}
	}
	if d.Target == "" {
		return w
	}
	if v.search(w, d.Key(), otherEnd(d, writing)); d.IsPath() {
		v.fifoWakers(w, d, writing)
	} else {
		w.preferOthers()
	}
	v.readsFrom(w)
	return w
}

// A FIFO can be opened by anyone at any time, and a server keeps both ends so that it never reads an end of file.
func (v view) fifoWakers(w *Wait, d observe.Descriptor, writing bool) {
	both := w.fromOutside().Wakers.Has(v.p.PID)
	if w.dropWaker(v.p.PID); len(w.Wakers.Actors) == 0 && d.Inode != 0 { // through a bind mount the same FIFO has another mount and path
		v.search(w, d.Key(), func(other observe.Descriptor) bool {
			return other.IsPath() && other.MountID != d.MountID && path.Base(other.Target) == path.Base(d.Target) && opposite(other, writing)
		})
		if len(w.Wakers.Actors) > 0 {
			w.infer(Inferred, DoubtFIFOMount)
		}
	}
	switch {
	case !both:
	case !writing:
		w.Wants, w.Wakers = Work, Wakers{Outside: true}
	case len(w.Wakers.Actors) == 0:
		w.Wakers.Searched = false
	}
}

// readsFrom says what it means to wait for input on a pipe or a socket pair, given who has the other end.
func (v view) readsFrom(w *Wait) {
	writers := w.Wakers.Actors
	if w.Wants != Output || len(writers) == 0 || w.Wakers.Missing > 0 {
		return
	}
	switch parent := v.Look.Process(v.p.PPID); {
	case len(writers) == 1 && writers[0].PID == v.p.PID:
		if len(v.p.Current) > 1 { // another thread wakes it this way
			w.Wants, w.Wakers = WakeUp, Wakers{Siblings: true}
		}
	case parent != nil && w.Wakers.Has(parent.PID) && parent.ExePath == v.p.ExePath && (len(parent.Threads) > 1 || w.FD != 0):
		w.Wants = Work // a worker takes orders from the process that forked it
	case !w.Wakers.Outside && !slices.ContainsFunc(writers, func(a Actor) bool { return !v.outlived(w, a) }):
		w.Fault, w.Wakers.All = Outlived, true // the end of file comes when the last has let go
	}
}

// outlived reports whether the writer of a pipe has left the tree of processes for which the pipe was made. A reader
// makes a pipe for its children, and a shell makes the standard input of a reader for its other children.
func (v view) outlived(w *Wait, writer Actor) bool {
	first := ActorOf(v.p.Process, 0) // the reader from which the others have inherited it
	for _, o := range v.Look.Holdings.Of(v.p.Descriptors[w.FD].Key()) {
		if v.Descends(first.PID, o.By.PID) {
			first = holderOf(o.By)
		}
	}
	// A process that is older than the pipe was handed it over a socket.
	maker, younger := first.PID, writer.Start > first.Start || writer.Start == first.Start && writer.PID > first.PID
	if w.FD == 0 {
		const sameMoment = 5 // clock ticks: a shell starts the commands of a pipeline side by side
		maker, younger = v.ParentOf(first.PID), writer.Start+sameMoment >= first.Start
	}
	if p, parent := v.Look.Process(first.PID), v.Look.Process(v.ParentOf(first.PID)); p != nil && parent != nil && p.ExePath == parent.ExePath &&
		v.ParentOf(writer.PID) == parent.PID && parent.InnerPID() != 1 { // a process made it for the workers that it forked
		return false
	}
	adopted := v.Descends(maker, v.ParentOf(writer.PID)) // only an ancestor adopts an orphan
	return adopted && younger && writer.PID != maker && !v.Descends(maker, writer.PID)
}
