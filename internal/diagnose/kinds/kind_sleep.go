package kinds

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a thread that sleeps until a time.
const (
	Asleep        Situation = "asleep"          // what it does when it wakes is not known
	AsleepByOrder Situation = "asleep_by_order" // as sleep(1) is
	Ticks         Situation = "ticks"           // it wakes, tries nothing, and sleeps again
	Polls         Situation = "polls"           // it wakes, checks something, and sleeps again
	Toils         Situation = "toils"           // it works between its sleeps
	RunsCommands  Situation = "runs_commands"
	CommandFails  Situation = "command_fails"
)

func sleep(v view) *Wait {
	if !v.calls("nanosleep", "clock_nanosleep", "clock_nanosleep_time64") && (v.call.Known || !v.in("*nanosleep*")) {
		return nil
	}
	return v.asleep()
}

// asleep is a sleep, which may be a pause between rounds of work or between tries.
func (v view) asleep() *Wait {
	w := v.wait(evidence.KindUnclassified, Asleep, graph.Unsure).timed(true)
	switch w.Role = Sleeper; {
	case slices.Contains(sleepers, v.p.Name):
		w.atRest(AsleepByOrder, graph.Sleeps).Conduct = graph.Ticks
	case v.meaning() == doesChores:
		w.atRest(AwaitsWakeUp, graph.Rests).Agency = graph.Housekeeping
		w.Role = Chore
	}
	return v.inRuntime(w)
}

// round is what a thread was seen to do between two sleeps.
type round struct {
	work, check, reap, accept, failed *observe.Try
	writes                            bool
}

func (v view) round() (r round) {
	written := uint64(0)
	for i := range v.p.Watched.Tries {
		try := &v.p.Watched.Tries[i]
		ok, is := try.Err == 0, func(calls ...string) bool { return matchesAny(try.Call, calls...) }
		const wakeUpBytes = 8 // of an eventfd or a timerfd
		switch {
		case try.TID != v.t.TID || try.Child != "" || try.Path != "" && matchesAny(try.Path, needlessPaths...):
		case is("accept*") && try.Err == syscall.EAGAIN:
			r.accept = try
		case is("wait4", "waitid", "waitpid") && ok && try.Status != 0:
			r.failed = try
		case is("wait4", "waitid", "waitpid") && ok && try.Returned == 0:
			r.reap = try
		case ok && is("accept*", "connect", "send*", "fsync", "fdatasync", "rename*", "unlink*"), ok && try.Lock != nil,
			is("recv*", "getdents*") && try.Returned > 0, is("read", "readv", "pread*") && try.Returned > wakeUpBytes*uint64(try.Count):
			r.work = cmp.Or(r.work, try)
		case is("write", "writev", "pwrite*") && ok:
			// A few lines of log are no work.
			if written, r.writes = written+try.Returned, true; written >= toilBytes {
				r.work = cmp.Or(r.work, try)
			}
		case try.Path != "" && (!ok || is("*stat*", "*access*")), try.Address != "", try.Lock != nil, is("kill"),
			is("read", "recv*") && try.Returned == 0:
			r.check = cmp.Or(r.check, try)
		}
	}
	return r
}

// betweenSleeps settles a thread that was watched as it woke.
func (v view) betweenSleeps(w *Wait) *Wait {
	w.cite(observe.Calls)
	switch r := v.round(); {
	case r.work != nil && (v.program().hides < hidesThreads || w.Role == Sleeper):
		return v.works(Toils).describeTry(r.work)
	case r.work != nil:
		w.Conduct = graph.Toils
	case r.accept != nil:
		w.atRest(AwaitsClients, graph.Serves).attends = []uint64{v.p.Descriptors[r.accept.FD].Inode}
	case r.reap != nil && len(v.children()) > 0:
		return v.pollsChild()
	case r.check != nil:
		w.as(Polls, graph.Unsure).describeTry(r.check).Kind = evidence.KindUnclassified
	case w.Situation != Asleep:
	// Alone, it can wait for nothing without a call that asks for it. In a runtime, the others are known.
	case r.writes && len(v.p.Threads) == 1, v.p.Runtime.Covers:
		w.atRest(Ticks, graph.Sleeps)
	default:
		w.atRest(Ticks, graph.Rests)
	}
	return w
}

// pollsChild is the wait of a parent that asks after its children between sleeps. In a process that others lead to
// it counts only if a child is stuck, or each job that waits for its runner would be a circle.
func (v view) pollsChild() *Wait {
	w := v.childWait().timed(true).cite(observe.Calls)
	if w.Conduct = graph.Ticks; v.depth > 0 {
		w.Posture = graph.Watches
	}
	v.addChildren(w, 0)
	return w
}

// betweenCommands settles a parent whose child has come and gone, as in a loop of a shell.
func (v view) betweenCommands(was *Wait) *Wait {
	w := v.works(RunsCommands)
	if v.p.Watched.Times == 0 || was.Kind != evidence.KindChild {
		return w
	}
	commands := slices.DeleteFunc(slices.Clone(v.p.Watched.Tries), func(try observe.Try) bool {
		return try.Child == "" || try.Child == v.p.Name || slices.Contains(sleepers, try.Child)
	})
	switch r := v.round(); {
	case r.failed != nil:
		w.as(CommandFails, graph.Unsure).describeFailure(commands).Count = r.failed.Status
	case r.work == nil && r.check == nil && len(commands) == 0:
		return w.atRest(Ticks, graph.Sleeps).ticking()
	case r.work == nil && r.check != nil:
		w.as(Polls, graph.Unsure).describeTry(r.check)
	default:
		return w
	}
	w.Kind = evidence.KindUnclassified
	return w.ticking()
}

func (w *Wait) ticking() *Wait {
	w.Conduct = graph.Ticks
	return w.cite(observe.Calls)
}

// describeFailure names the last of some commands to run, and the last file that it failed on.
func (w *Wait) describeFailure(commands []observe.Try) *Wait {
	slices.SortStableFunc(commands, func(x, y observe.Try) int { return cmp.Compare(y.Last, x.Last) })
	for _, try := range commands {
		w.Name = cmp.Or(w.Name, try.Child)
		if try.Child == w.Name && try.Err != 0 && try.Path != "" && !matchesAny(try.Path, needlessPaths...) {
			return w.describeTry(&try)
		}
	}
	return w
}

func (w *Wait) describeTry(try *observe.Try) *Wait {
	w.Call, w.Err, w.FD, w.Name, w.Count, w.For = try.Call, try.Err, try.FD, try.Child, try.Count, try.Last-try.First
	return w.on(cmp.Or(try.Address, try.Path, w.Of.Descriptors[try.FD].Target), 0).cite(observe.Calls)
}

// longSleep is taken for a pause between rounds of work, in a process that also waits for clients.
const longSleep = 15 * time.Second

// sleepsBesideServer finds the janitor of a server, and the first thread or task that only keeps it from ending. If
// a sleeper has a client's request in hand, that shows as a request which is not answered.
func sleepsBesideServer(v view, w *Wait) {
	if w.Posture != graph.Unsure || w.Situation != Asleep && w.Situation != TaskAsleep || !v.Nodes[v.p.PID].has(graph.Serves) {
		return
	}
	soon := func(t *observe.Thread) bool {
		left, known := v.Due(v.p, t)
		return !known || left+t.Still < longSleep
	}
	if w.IsTask() || !slices.ContainsFunc(w.Threads, soon) {
		w.atRest(w.Situation, graph.Sleeps).Overall = graph.Sleeps
	}
}
