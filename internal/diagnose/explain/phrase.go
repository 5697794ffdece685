package explain

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// A phrase is the words for one wait, as raw text.
type phrase struct {
	// A line of the chain reads: action, resource, relation, holders. What follows a comma in the action comes
	// after the resource: "write pipe:[7], pipe is full, read by 799".
	action, resource, relation string
	// one and many say what one holder does, and what several do.
	one, many string
	// cause stands for the holders where there are none: "its cgroup is frozen".
	cause string
	// falsifier is what would show the wait to be wrongly inferred.
	falsifier string
	// probe is the command that would decide a wait that may be rest, and shows is what it would show.
	probe, shows string
	steps        []string
}

// wait is a step of a chain, on its way to be worded.
type wait struct {
	diagnose.Step
	age string // how long it has lasted, if that is long enough to tell of
}

// wordsFor returns the words for a resource. One that has none gets general ones.
func wordsFor(w wait) phrase {
	switch r := w.Resource.(type) {
	case waits.Zombie, waits.Tracer, waits.Stop, waits.Freezer, waits.MemoryHigh, waits.CPUQuota, waits.DescriptorLimit:
		return stateWords(w)
	case waits.Children, waits.Vfork, waits.CoreDump, waits.PIDNamespace:
		return processWords(w)
	case waits.Storage:
		return storageWords(w, r)
	case waits.KernelLock:
		return kernelLockWords(w, r)
	case waits.FileLock:
		return fileLockWords(w, r)
	case waits.Lock:
		return lockWords(w, r)
	case waits.Thread, waits.Futex, waits.ServerLock:
		return threadWords(w)
	case waits.Object:
		return objectWords(w, r)
	case waits.Mailbox:
		return mailboxWords(r)
	case waits.Pipe:
		return pipeWords(w, r)
	case waits.Connection:
		return connectionWords(w, r)
	case waits.Terminal:
		return terminalWords(w, r)
	case waits.Owed:
		return owedWords(w, r)
	case waits.SysV:
		return sysVWords(w, r)
	case waits.MessageQueue:
		return messageQueueWords(w, r)
	case waits.Completion:
		return completionWords(r)
	case waits.UserFault:
		return userFaultWords(w)
	case waits.MemoryMax:
		return thrashWords(r)
	case waits.Retry, waits.Polled, waits.Command, waits.EndOfFile:
		return loopWords(w)
	case waits.Listener, waits.Timer, waits.Signal, waits.Events, waits.HiddenTasks, waits.Unread:
		return restWords(w)
	}
	return phrase{}
}

func (t *explainer) phraseOf(step diagnose.Step) phrase {
	w := wait{step, lasted(t.AgeOf(step))}
	p := wordsFor(w)
	p.action, p.resource = cmp.Or(p.action, doing(w.Wait)), cmp.Or(p.resource, w.ID().Name, strings.ReplaceAll(string(w.ID().Kind), "_", " "))
	p.relation, p.cause = cmp.Or(p.relation, "waits for"), cmp.Or(p.cause, w.subject("waits", "wait")+w.in()+" for "+p.resource)
	if place := w.where(); place != "" && (w.task() != nil || w.Wants == waits.Share && w.Call == "futex") {
		p.action = place + " " + p.action
	}
	if p.steps = append(t.endSessions(step), p.steps...); p.one == "" {
		p.one, p.many = "has "+p.resource, "have "+p.resource
	}
	switch r := t.Progress(step.Wait); {
	case r.Woke && t.basisOf(step) != waits.Stated:
		p.falsifier = "The thread has left this wait: it woke, and is taken to have met a timeout or a signal."
	case t.Shared(step.Wait):
		p.falsifier = "None of these processes is the one that serves the socket."
	case w.Basis == waits.Stated:
		p.falsifier = ""
	default:
		p.falsifier = cmp.Or(doubts[w.Doubt], p.falsifier, "A later collection shows the thread in another wait.")
	}
	return p
}

// basisOf returns how a wait is known, with the steps that the judge added.
func (t *explainer) basisOf(step diagnose.Step) waits.Basis {
	switch {
	case t.Shared(step.Wait):
		return waits.Guessed
	case t.Progress(step.Wait).Woke && !step.Stamp.Exact && !step.Stamp.Rechecks:
		return max(step.Basis, waits.Inferred)
	}
	return step.Basis
}

var doubts = map[waits.Doubt]string{
	waits.DoubtKernelOwner:  "A later collection names another owner, or the lock has passed to a kernel thread.",
	waits.DoubtReaders:      "The lock stays held after these threads have gone on. The kernel only counts its readers.",
	waits.DoubtMount:        "The thread stays blocked while other files on that mount can be read.",
	waits.DoubtMounts:       "The thread stays blocked while each of these mounts answers.",
	waits.DoubtFUSEServer:   "The process serves another FUSE mount than this one.",
	waits.DoubtCoreHandler:  "The dump stays unfinished after that program has exited.",
	waits.DoubtLockMapped:   "The lock stays after the process has unmapped the file.",
	waits.DoubtLockTaker:    "The process does not have the file open: it passed the lock on, or its PID was reused.",
	waits.DoubtLockFile:     "The thread's lock request is for another file than its descriptor's.",
	waits.DoubtLockRange:    "The thread's request is for a range that these processes do not hold.",
	waits.DoubtOnlyPipe:     "The thread waits on a FIFO, not on the process's one pipe.",
	waits.DoubtFIFOMount:    "The two FIFOs, which have one name and inode number, are on different filesystems.",
	waits.DoubtListenerName: "The path leads to another socket than the listener of that name.",
	waits.DoubtListeners:    "The connection is in the queue of none of these listeners.",
	waits.DoubtCandidates:   "None of these tasks has taken the lock.",
	waits.DoubtUnreachable:  "The task wakes, or the runtime's own leak profile does not list it.",
	waits.DoubtUserFault:    "None of these processes handles the faults of this one.",
	waits.DoubtRelayed:      "The request was passed to none of these, and what they have not read is something else.",
	waits.DoubtTerminal:     "The two sides belong to terminals of different containers, which have one name.",
}

// doing names what a thread was doing when it blocked.
func doing(w *waits.Wait) string {
	switch {
	case w.Call != "":
		return w.Call
	case w.PageFault:
		return "page fault"
	case w.Frame != "":
		return "in " + w.Frame
	}
	return "waiting"
}

// named gives descriptors 0 to 2 their names.
func (w wait) named(name, otherwise string) string {
	name = cmp.Or(name, otherwise)
	if streams := []string{"stdin", "stdout", "stderr"}; w.FD >= 0 && w.FD < len(streams) {
		return streams[w.FD] + " (" + name + ")"
	}
	return name
}

// thread returns the thread that waits, or nil.
func (w wait) thread() *observe.Thread {
	if t := w.Of.Thread(w.Waiter.TID); t != nil || len(w.Threads) == 0 {
		return t
	}
	return w.Threads[0]
}

// task returns the waiter as its runtime knows it, if that has its frames.
func (w wait) task() *observe.Task {
	if task := cmp.Or(w.Of.TaskOf(w.Waiter), w.Task); task != nil && len(task.Frames) > 0 {
		return task
	}
	return nil
}

// count returns how many threads or tasks are in the wait.
func (w wait) count() int {
	if len(w.Threads) == 0 && w.Task != nil {
		return 1 + w.Task.Alike
	}
	return len(w.Threads)
}

// subject begins a sentence about the waiters.
func (w wait) subject(one, many string) string {
	switch task := w.Of.TaskOf(w.Waiter); {
	case w.count() > 1 && len(w.Threads) == 0:
		return plural(w.count(), "task") + " " + many
	case w.count() > 1:
		return plural(w.count(), "thread") + " " + many
	case task != nil && task.Name != "" && len(w.Of.Runtime.Tasks) > 1:
		return task.Name + " " + one
	case w.thread() != nil && len(w.Of.Current) > 1:
		return fmt.Sprintf("thread %d %s", w.thread().TID, one)
	}
	return "it " + one
}

// where names the function of the program in which the waiter is, with its file and line if those are known.
func (w wait) where() string {
	if task := w.task(); task != nil {
		frame, _ := known.ApplicationFrame(task)
		return sourcePlace(frame)
	}
	if t := w.thread(); t != nil {
		return placeIn(w.Of.Process, t.UserStack)
	}
	return ""
}

func (w wait) in() string { return around(" in ", w.where(), "") }

// placeIn returns the innermost frame of a stack that DWARF places in the program's own source, or else the function
// that called into the C library. An interpreter's own functions say nothing of its program.
func placeIn(p *observe.Process, stack *evidence.Stack) string {
	frames := known.ProgramFrames(stack)
	if i := slices.IndexFunc(frames, func(f evidence.Frame) bool { return known.InInterpreter(f.Function) }); i >= 0 {
		frames = frames[:i]
	}
	for _, f := range frames {
		for _, source := range p.Source[f.SourceKey()].Frames {
			if !source.Library && source.Function != "" {
				return sourcePlace(observe.SourceFrame(source))
			}
		}
	}
	if len(frames) == 0 {
		return ""
	}
	own := slices.IndexFunc(frames, func(f evidence.Frame) bool { return !known.InRustLibrary(f.Function) })
	return frames[max(own, 0)].Function
}

func sourcePlace(f observe.SourceFrame) string { return evidence.SourceFrame(f).String() }

// busyWords says where a running thread spends its time.
func busyWords(w wait) string {
	cpu, _ := w.Resource.(waits.CPU)
	if cpu.Garbage != nil {
		return garbageWords(cpu.Garbage)
	}
	run := cpu.Run
	if run == nil || run.Window == 0 {
		return "is running, not blocked"
	}
	share := fmt.Sprintf("%d%% of a CPU", min(100, 100*run.CPU/run.Window))
	if len(run.Spots) == 0 {
		return "is running, not blocked: it uses " + share
	}
	spot, place := run.Spots[0].Stack, ""
	if frames := known.ProgramFrames(spot); len(frames) > 0 && !known.InInterpreter(frames[0].Function) {
		place = frames[0].Function
	}
	if top := spot.Frames[:min(1, len(spot.Frames))]; len(top) > 0 && top[0].Function != "" && top[0].Function != place {
		place = top[0].Function + around(", called from ", place, "")
	} else if len(top) > 0 && top[0].Function == "" {
		place = path.Base(top[0].Module) + "+" + top[0].Offset
	}
	if w.task() != nil {
		place = w.where()
	}
	switch {
	case w.Fault == waits.Spins:
		return "is spinning in " + place + ": it uses " + share + " in one small loop, and computes nothing"
	case cpu.Loops:
		return "is busy in " + place + ": it uses " + share + " in one small loop, with no I/O"
	}
	return fmt.Sprintf("is busy: it uses %s, and %d of %d samples fell in %s", share, run.Spots[0].Samples, run.Samples, place)
}

func errorWords(err syscall.Errno) string { return unix.ErrnoName(err) + " (" + err.Error() + ")" }

func collectAgain(w wait) string { return fmt.Sprint("procwitness collect ", w.Of.PID) }
