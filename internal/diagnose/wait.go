package diagnose

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// rank orders waits by how much they matter to a verdict.
type rank int

const (
	rankIdle rank = iota
	// rankBackground is a wait that a healthy process has all day, such as a server's for its client.
	// It counts only if it leads to something that is stuck.
	rankBackground
	rankUnknown
	// rankPassive is a wait for input or for a child. It is the verdict only if the process is doing
	// nothing else.
	rankPassive
	// From here on a wait means that the thread is stuck.
	rankBlocked
	rankLock
	rankVagueKernel // uninterruptible, and probably behind another thread
	rankHalted      // stopped, traced, frozen or dead
	rankKernel
)

// The confidence scale of docs/diagnosis.md.
const (
	stated  = 0.95 // every join is stated by the kernel
	likely  = 0.8  // read from kernel frames or from libc's layout
	guessed = 0.5  // chosen among candidates
)

// A wait is what one or more threads of a process wait for, and who can end that.
type wait struct {
	process *observe.Process
	threads []*observe.Thread

	kind                       evidence.WaitKind
	rank                       rank
	action, resource, relation string
	holders                    []holder
	more                       int // holders past a cap
	// unread lists some of those, which have a PID and no pinned identity.
	unread []int
	// lost says that a holder exited or ran exec while it was being read.
	lost bool
	// owners stands for who has a lock, so that two looks can tell whether it changed hands.
	owners []int
	// anyOne says that any one holder can end the wait. Otherwise all must let go.
	anyOne bool
	// open says that the wait can end without its holders: by a timeout, or by another event.
	open bool
	// shallow says that its holders have other work, so what they wait for matters only if it is stuck.
	shallow bool
	// expected says that an event loop watches this because it wants an answer, as from a child or a server.
	expected bool
	// recurs says that a thread in this wait wakes now and then, and is none the less held back.
	recurs bool
	// retries says that the kernel wakes a thread in this wait to send its request again.
	retries bool
	// polled says that the resource itself shows the wait to last, however often the thread wakes.
	polled bool
	// woke says that the thread has run and is taken to be in the same wait still.
	woke bool
	// queued says that the kernel lists the thread's request as waiting.
	queued bool
	// asks says that the thread has sent a request and has had no answer.
	asks bool
	// client marks a server's wait for the next request on a connection.
	client bool
	// serving marks an idle thread that waits for clients, and parked one that only another can wake.
	serving, parked bool
	// housekeeping marks the kind of idle thread that a language runtime keeps for itself.
	housekeeping bool
	// seeksHolder says that there is a holder to find, searches that this takes the pass over the host,
	// and pending that the answer is still to come.
	seeksHolder, searches, pending bool

	// falsifier is set when the join is an inference; confidence then says how good a one.
	falsifier  string
	confidence float64
	evidence   []string

	blame string // of the holders at the end of a chain, in both numbers: "is|are not answering"
	cause string // for a wait without holders: "its cgroup is frozen"
	steps []string
}

// holder is a process that a wait depends on, and its thread if that is known.
type holder struct {
	pid, tid   int
	startTicks uint64
	name       string
	thread     string // its name, where that is not the process's
}

// infer marks the wait as a reading of the evidence, not a statement of the kernel's.
func (w *wait) infer(confidence float64, falsifier string) *wait {
	if w.falsifier == "" || confidence < w.confidence {
		w.confidence, w.falsifier = confidence, falsifier
	}
	return w
}

// fromFrames marks a wait that is known by its kernel stack alone.
func (w *wait) fromFrames(falsifier string) *wait {
	w.evidence = append(w.evidence, observe.KernelStack, observe.Wchan)
	return w.infer(likely, falsifier)
}

func (w *wait) holds(pid int) bool {
	return slices.ContainsFunc(w.holders, func(h holder) bool { return h.pid == pid })
}

// A classifier returns the wait of a thread, or nil if the thread is in none of its kind.
type classifier func(view) *wait

// classifiers are tried in order. What the kernel says outright comes first, then the system call and
// its resource, then frames, whose names change from one kernel to the next.
var classifiers = []classifier{
	zombie, traced, stopped, coredump, namespaceExit, memoryThrottle, frozenCgroup, cpuThrottle, running,
	vfork, writeback, frozenFilesystem, mmapLock, fileLock, fuse, nfs, kernelLock, blockIO, uninterruptible,
	pipe, socket, multiplexed, futex, child, idle,
}

func classify(v view) *wait {
	for _, try := range classifiers {
		if w := try(v); w != nil {
			return w
		}
	}
	return unclassified(v, rankUnknown)
}

// view is one thread, with access to the rest of what was read.
type view struct {
	*analysis
	p *observe.Process
	t *observe.Thread
}

// frames returns the kernel stack, or without one the little that wchan gives.
func (v view) frames() []evidence.Frame {
	switch {
	case v.t.KernelStack != nil:
		return v.t.KernelStack.Frames
	case v.t.Wchan != "":
		return []evidence.Frame{{Function: v.t.Wchan, Module: "kernel"}}
	}
	return nil
}

// matches compares a function with patterns. One that ends in "*" is a prefix. The suffixes that a
// compiler adds, such as ".isra.0", are ignored.
func matches(function string, patterns ...string) bool {
	function, _, _ = strings.Cut(function, ".")
	for _, pattern := range patterns {
		if last := len(pattern) - 1; function == pattern || pattern[last] == '*' && strings.HasPrefix(function, pattern[:last]) {
			return true
		}
	}
	return false
}

// in reports whether any kernel frame matches.
func (v view) in(patterns ...string) bool {
	return slices.ContainsFunc(v.frames(), func(f evidence.Frame) bool { return matches(f.Function, patterns...) })
}

func (v view) calls(names ...string) bool { return slices.Contains(names, v.t.Call.Name) }

// action names what the thread was doing when it blocked.
func (v view) action() string {
	switch call := v.t.Call; {
	case call.Name != "":
		return call.Name
	case call.Known && v.in("handle_mm_fault", "do_user_addr_fault", "do_page_fault"):
		return "page fault"
	case len(v.frames()) > 0 && v.frames()[0].Function != "":
		return "in " + v.frames()[0].Function
	}
	return "waiting"
}

// Quote makes text from a target safe as one word of a suggested command.
func Quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:@-"
	if word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !strings.ContainsRune(plain, r) }) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
}
