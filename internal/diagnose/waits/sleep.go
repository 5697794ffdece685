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

// Timer is a time.
type Timer struct{}

// ID implements Resource.
func (Timer) ID() ID { return ID{Kind: evidence.KindUnclassified, Name: "timer"} }

// Polled is what a thread checks between its sleeps. Without a call it is a flag or a lock in memory.
type Polled struct {
	Try  *observe.Try
	Name string
}

// ID implements Resource.
func (p Polled) ID() ID { return ID{Kind: evidence.KindRetry, Name: p.Name} }

func sleep(v view) []*Wait {
	if !v.calls(sleepCalls...) && (v.call.Known || !v.in("*nanosleep*")) {
		return nil
	}
	return v.asleep()
}

var sleepCalls = []string{"nanosleep", "clock_nanosleep", "clock_nanosleep_time64"}

// asleep is a sleep. What the thread was seen to do between two of them says what it is really waiting for.
func (v view) asleep() []*Wait {
	w := v.wait(Time, Timer{})
	switch r := v.p.Round(v.t.TID); {
	case v.meaning() == known.Housekeeping, v.isRuntimeThread():
		w.Role = Housekeeping
	case r.Work != nil:
	case r.accept != nil:
		d := v.p.Descriptors[r.accept.FD]
		w = v.listens(d, v.socketInfo(d.Inode))
	case r.reap != nil && len(v.children()) > 0:
		w = v.childWait(Children{}, 0)
	case r.probe != nil:
		w = v.probes(r.probe)
	case r.empty != nil:
		w = cmp.Or(v.descriptorWait(v.p.Descriptors[r.empty.FD], observe.Watch{FD: r.empty.FD, Events: eventIn}), w)
	case r.check != nil:
		w = v.wait(Data, Polled{r.check, v.p.ObjectOf(r.check)}).fromOutside()
	case r.onlySleeps && !v.p.Runtime.Covers:
		w = v.wait(WakeUp, Polled{}).bySiblings()
	}
	if v.p.Watched.Times > 0 {
		w.cite(observe.Calls)
	}
	return w.timed(true).one()
}

// probes is the wait of a loop that asks whether a process is still there.
func (v view) probes(try *observe.Try) *Wait {
	return v.processWait(Children{Probed: true}, v.hostID(try.Probed)).infer(Inferred, "")
}

// Round is what a thread was seen to do while it was watched.
type Round struct {
	// Work is a call that got something done.
	Work *observe.Try

	check, empty, reap, accept, failed, probe *observe.Try
	// onlySleeps says that it slept several times, and made no other call.
	onlySleeps bool
}

// WorkBytes is how much must be written, or be read and written unwatched, to be more than a few lines of log.
const WorkBytes = 4096

// Round sums up the calls of a thread.
func (n *Node) Round(tid int) (r Round) {
	written, sleeps, others := uint64(0), 0, 0
	for _, try := range n.tries[tid] {
		if known.Match(try.Call, sleepCalls...) || known.Match(try.Call, pollCalls...) || try.Call == "futex" && try.Returned == 0 { // else it woke another
			sleeps += try.Count
		} else {
			others += try.Count
		}
	}
	for _, try := range n.tries[tid] {
		ok, is := try.Err == 0, func(calls ...string) bool { return known.Match(try.Call, calls...) }
		repeated := try.Count > 1 && sleeps > 1 || !ok && try.Path != "" && others <= 2*len(n.tries[tid]) && len(n.tries[tid]) <= 4
		switch {
		case known.IsProbe(try):
		case try.Probed != 0 && try.Err != syscall.ESRCH:
			r.probe = try
		case is("accept*") && try.Err == syscall.EAGAIN:
			r.accept = try
		case is("wait4", "waitid", "waitpid") && ok && try.Status != 0:
			r.failed = try
		case is("wait4", "waitid", "waitpid") && ok && try.Returned == 0:
			r.reap = try
		case isWork(try):
			r.Work = cmp.Or(r.Work, try)
		case bytesWritten(try) > 0:
			if written += try.Returned; written >= WorkBytes {
				r.Work = cmp.Or(r.Work, try)
			}
		case is("read", "readv", "recv*") && try.Err == syscall.EAGAIN:
			r.empty = try
		case repeated && try.Path != "" && (!ok || is("*stat*", "*access*")):
			r.check = cmp.Or(r.check, try)
		}
	}
	r.onlySleeps = sleeps > 1 && others == 0
	return r
}

// isWork reports whether a call got something done. Whether a write did depends on how much was written.
func isWork(try *observe.Try) bool {
	const wakeUpBytes = 8 // of an eventfd or a timerfd
	is := func(calls ...string) bool { return known.Match(try.Call, calls...) }
	return try.Err == 0 && (try.Lock != nil || is("accept*", "connect", "send*", "fsync", "fdatasync", "rename*", "unlink*") ||
		is("recv*", "getdents*") && try.Returned > 0 || is("read", "readv", "pread*") && try.Returned > wakeUpBytes*uint64(try.Count))
}

func bytesWritten(try *observe.Try) uint64 {
	if known.Match(try.Call, "write", "writev", "pwrite*") {
		return try.Returned
	}
	return 0
}

// Tries returns the calls of a thread.
func (n *Node) Tries(tid int) []*observe.Try { return n.tries[tid] }

// ObjectOf names what a call works on.
func (n *Node) ObjectOf(try *observe.Try) string {
	return cmp.Or(try.Address, try.Path, n.Descriptors[try.FD].Target)
}

// Command is one that a loop runs until it succeeds.
type Command struct {
	Name   string
	Status int
	// Try is the last call on a file in which it failed, if there is one.
	Try *observe.Try
}

// ID implements Resource.
func (c Command) ID() ID { return ID{Kind: evidence.KindRetry, Name: c.Name} }

// failingCommand finds what a shell does between two runs of sleep(1): it runs a command that fails, or tests a file.
func failingCommand(v view) []*Wait {
	if !v.p.Has(func(w *Wait) bool { return w.Wants == End && w.IsMain() }) && len(v.p.Current) > 1 {
		return nil
	}
	r := v.p.Round(v.p.Main.TID)
	ran := slices.DeleteFunc(slices.Clone(v.p.Watched.Tries), func(try observe.Try) bool { return try.Child == "" })
	slept := map[string]bool{v.p.Name: true} // a child has its parent's name until it runs exec
	for _, try := range ran {
		slept[try.Child] = slept[try.Child] || known.Match(try.Call, sleepCalls...)
	}
	pauses := slices.ContainsFunc(ran, func(try observe.Try) bool { return known.Match(try.Call, sleepCalls...) })
	for _, c := range v.p.Children { // a call is counted only once it has returned
		if p := v.Look.Process(c.PID); len(ran) > 0 && p != nil && len(p.Threads) == 1 && slices.Contains(sleepCalls, p.Threads[0].Call.Name) {
			slept[p.Name], pauses = true, true
		}
	}
	if len(slept) < 2 || !pauses {
		return nil
	}
	ran = slices.DeleteFunc(ran, func(try observe.Try) bool { return slept[try.Child] })
	slices.SortStableFunc(ran, func(x, y observe.Try) int { return cmp.Compare(y.Last, x.Last) })
	var resource Resource
	switch missing := func(try *observe.Try) bool {
		return try.Err == syscall.ENOENT && try.Path != "" && !known.IsProbe(try)
	}; {
	case r.failed != nil && len(ran) > 0:
		command := Command{Name: ran[0].Child, Status: r.failed.Status}
		if i := slices.IndexFunc(ran, func(try observe.Try) bool { return try.Child == command.Name && missing(&try) }); i >= 0 {
			command.Try = &ran[i]
		}
		resource = command
	case r.probe != nil:
		return v.fromWatch(v.probes(r.probe), nil).one()
	case r.Work == nil && len(ran) == 0:
		// It also searches its PATH for the program that sleeps.
		i := slices.IndexFunc(v.p.tries[v.p.Main.TID], func(try *observe.Try) bool { return missing(try) && !slept[path.Base(try.Path)] })
		if i < 0 {
			return nil
		}
		try := v.p.tries[v.p.Main.TID][i]
		resource = Polled{try, try.Path}
	default:
		return nil
	}
	return v.fromWatch(v.wait(Answer, resource).fromOutside(), nil).one()
}
