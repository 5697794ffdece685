package helper

import (
	"encoding/gob"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/oom"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// childName is the whole command line of a helper.
	childName = "procwitness-helper"
	socketFD  = 3
	slotFD    = 4
	// ancestorFD is there only for the helpers of ActAsAncestor.
	ancestorFD = 5
)

// Name is what a helper is called in ps.
const Name = "procwitness-hlp"

// Servable is a Job of any type.
type Servable interface {
	name() string
	serve(w *wire, files []*os.File, guard *memoryGuard) error
}

// served are the jobs that this program knows.
var served []Servable

// Serve turns this process into a helper if it was started as one, and then never returns.
func Serve(jobs ...Servable) {
	if served = jobs; len(os.Args) != 1 || os.Args[0] != childName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0) // otherwise it shows as "exe"
	oom.Volunteer()
	useAncestor()
	closeInherited()
	go dieWithParent()
	serve(newWire(os.NewFile(socketFD, "parent")), &ownGuard)
	os.Exit(1)
}

// serve does jobs until the socket fails.
func serve(w *wire, guard *memoryGuard) {
	// An empty frame says that start-up is over, and that the deadline of a read now applies.
	err := w.send(nil, func(*gob.Encoder) error { return nil })
	for err == nil {
		err = serveOne(w, guard)
	}
}

func serveOne(w *wire, guard *memoryGuard) error {
	if _, err := w.receive(); err != nil {
		return err
	}
	var next order
	if err := w.dec.Decode(&next); err != nil {
		return err
	}
	i := slices.IndexFunc(served, func(j Servable) bool { return j.name() == next.Job })
	if i < 0 {
		return os.ErrNotExist
	}
	files := w.takeFiles()
	defer closeAll(files)
	guard.reserve = next.Reserve
	return served[i].serve(w, files, guard)
}

// closeInherited closes what the parent's own parent left open. A leaked helper that kept a pipe
// would keep a shell pipeline from ending.
func closeInherited() {
	fds, _ := procfile.Root.Numbers("/proc/self/fd", 1<<20)
	for _, fd := range fds {
		// The runtime's own descriptors are close-on-exec, and no inherited one is.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > slotFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// dieWithParent ends the helper when the socket closes, even in mid-read. Pdeathsig would not do: it
// fires when the thread that spawned the helper exits.
func dieWithParent() {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.EpollCtl(set, unix.EPOLL_CTL_ADD, socketFD, &unix.EpollEvent{Events: unix.EPOLLRDHUP})
	}
	if err != nil {
		set = -1
	}
	await(set, func() bool {
		watch := []unix.PollFd{{Fd: socketFD, Events: unix.POLLRDHUP}}
		_, _ = unix.Poll(watch, 0)
		return watch[0].Revents != 0
	})
	_ = unix.Kill(unix.Getpid(), unix.SIGKILL)
}

func (j Job[Req, Rec]) name() string { return j.Name }

func (j Job[Req, Rec]) serve(w *wire, files []*os.File, guard *memoryGuard) error {
	var request Req
	if err := w.dec.Decode(&request); err != nil {
		return err
	}
	// In a risky lane the parent must know the step before it starts: a crash is laid at its door.
	stream := &Stream[Rec]{Files: files, Bulk: w.bulk(), guard: guard, flusher: &w.flusher, wire: w, eager: j.Risky}
	outcome := observe.OutcomeOf(j.Run(request, stream))
	stream.mu.Lock()
	defer stream.mu.Unlock()
	stream.pending.Done, stream.pending.Outcome = true, outcome
	stream.flush(stream.give, nil)
	return stream.err
}
