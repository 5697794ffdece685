package surfaces

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// threadFile is a file under /proc/PID/task/TID.
type threadFile struct{ name, surface string }

// threadFiles are in the order read. Whatever blocks one also blocks those after it: the first two
// take no lock, stat takes the exec lock on recent kernels, and the last two take it on all.
var threadFiles = [...]threadFile{
	{"status", observe.ThreadState}, {"wchan", observe.Wchan}, {"stat", ""}, {"syscall", observe.Syscall}, {"stack", observe.KernelStack},
}

// threadRecord is a thread on its way from a helper.
type threadRecord struct {
	Thread observe.Thread
	Stack  stackRef
}

// threadReader is the /proc engine: it reads threads file by file, inside a helper.
type threadReader struct {
	begin  func(helper.Step)
	depth  int // how many of threadFiles to read
	buf    []byte
	stacks stackSender[string]
	named  int // the process whose name was read last
	name   string
}

func newThreadReader(depth int, begin func(helper.Step)) *threadReader {
	return &threadReader{begin: begin, depth: depth, stacks: stackSender[string]{}}
}

func (tr *threadReader) file(dir procfile.Dir, pid, tid int, name string) (data []byte, err error) {
	tr.begin(helper.Step{PID: pid, TID: tid, Path: name})
	tr.buf, err = dir.Read("task/"+strconv.Itoa(tid)+"/"+name, tr.buf, procfile.StatusLimit)
	return tr.buf, err
}

func (tr *threadReader) status(dir procfile.Dir, pid, tid int) (procfile.Status, error) {
	data, err := tr.file(dir, pid, tid, "status")
	if err != nil {
		return procfile.Status{}, err
	}
	return procfile.ParseStatus(data)
}

// counters tells whether a thread has run. One that cannot be read is not known to have stood still.
func (tr *threadReader) counters(dir procfile.Dir, pid, tid int) observe.ThreadCounters {
	status, err := tr.status(dir, pid, tid)
	return observe.ThreadCounters{
		TID: tid, Gone: procfile.Gone(err) || status.State == 'X', Running: err != nil || status.State == 'R',
		State: status.State, Switches: status.Switches,
	}
}

// read reads one thread. If want is set and refuses the thread's state, it reads no further.
func (tr *threadReader) read(dir procfile.Dir, pid, tid int, want func(state byte) bool) (record threadRecord, wanted bool) {
	t := &record.Thread
	t.PID, t.TID, t.NSTID = pid, tid, tid
	status, err := tr.status(dir, pid, tid)
	if procfile.Gone(err) {
		t.Activity = evidence.ActivityExited
		return record, want == nil
	}
	if err != nil {
		for _, file := range threadFiles {
			if file.surface != "" {
				t.SetGap(file.surface, observe.OutcomeOf(err))
			}
		}
		return record, true
	}
	if want != nil && !want(status.State) {
		return record, false
	}
	t.Name, t.State, t.TracerPID, t.Switches = status.Name, status.State, status.TracerPID, status.Switches
	if len(status.NSPIDs) > 0 {
		t.NSTID = status.NSPIDs[len(status.NSPIDs)-1]
	}
	var blank []string // surfaces that gave neither an answer nor an error
	for _, file := range threadFiles[1:max(tr.depth, 1)] {
		if reason, skip := doesNotApply(t, file.surface); skip {
			t.SetGap(file.surface, observe.Empty(reason))
			continue
		}
		data, err := tr.file(dir, pid, tid, file.name)
		answered := false
		if err == nil {
			answered, err = tr.take(&record, file.name, data)
		}
		switch {
		case file.surface == "":
		case procfile.Gone(err) && !procfile.Root.Has("/proc/self/"+file.name):
			t.SetGap(file.surface, observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "this kernel has no /proc/PID/"+file.name))
		case procfile.Gone(err):
			t.Activity = evidence.ActivityExited
			t.SetGap(file.surface, observe.Empty(observe.ReasonExited))
		case err != nil:
			t.SetGap(file.surface, observe.OutcomeOf(err))
		case !answered:
			blank = append(blank, file.surface)
		}
	}
	if tid != pid {
		t.Name = redact.ThreadName(t.Name, func() string { return tr.processName(dir, pid) })
	}
	// Some kernels, such as 5.10 on amd64, have a wchan for nobody. One that shows the call has not refused the reader.
	if slices.Equal(blank, []string{observe.Wchan}) && (t.Call.Known || t.Kernel) && tr.wchanIsDead(dir, pid, t) {
		t.SetGap(observe.Wchan, observe.Empty("not_in_this_kernel"))
		blank = nil
	}
	if len(blank) > 0 {
		explainBlanks(t, blank, tr.counters(dir, pid, tid))
	}
	return record, true
}

// processName returns the name of the first thread, or nothing if that cannot be read.
func (tr *threadReader) processName(dir procfile.Dir, pid int) string {
	if tr.named != pid {
		status, _ := tr.status(dir, pid, pid)
		tr.named, tr.name = pid, status.Name
	}
	return tr.name
}

// wchanIsDead reports whether a thread that has not run has no wchan at the second try either.
func (tr *threadReader) wchanIsDead(dir procfile.Dir, pid int, t *observe.Thread) bool {
	data, err := tr.file(dir, pid, t.TID, "wchan")
	return err == nil && string(bytes.TrimSpace(data)) == "0" && !tr.counters(dir, pid, t.TID).Moved(t)
}

// doesNotApply returns why a surface has nothing to say about a thread.
func doesNotApply(t *observe.Thread, surface string) (reason string, skip bool) {
	switch {
	case surface == "" || surface == observe.ThreadState:
		return "", false
	case t.Activity == evidence.ActivityExited:
		return observe.ReasonExited, true
	case t.Dead():
		return observe.ReasonZombie, true
	case t.Kernel && (surface == observe.Syscall || surface == observe.UserStack):
		return observe.ReasonKernelThread, true
	case t.State == 'R' && surface != observe.UserStack:
		return observe.ReasonRunning, true
	}
	return "", false
}

// explainBlanks settles the empty answers of a thread that was seen asleep. The kernel gives the same
// for a thread that has woken since and, in wchan, to a reader that it refuses.
func explainBlanks(t *observe.Thread, blank []string, again observe.ThreadCounters) {
	outcome := observe.Fail(evidence.StatusProviderAmbiguous, "empty_answer", "the kernel gave no answer for a thread that has not run, which may be a refusal")
	switch {
	case again.Gone:
		t.Activity, outcome = evidence.ActivityExited, observe.Empty(observe.ReasonExited)
	case again.Moved(t):
		t.Activity, outcome = evidence.ActivityRan, observe.Empty(observe.ReasonRunning)
	case slices.Contains(blank, observe.Syscall):
		// syscall said "running" in so many words: the thread was on its way to sleep, or just woke.
		t.Activity, outcome = evidence.ActivityRan, observe.Empty(observe.ReasonRunning)
	}
	for _, surface := range blank {
		t.SetGap(surface, outcome)
	}
}

// take parses one file into the record, and reports whether it held an answer.
func (tr *threadReader) take(record *threadRecord, name string, data []byte) (answered bool, err error) {
	t := &record.Thread
	switch name {
	case "wchan":
		if wchan := string(bytes.TrimSpace(data)); wchan != "0" {
			t.Wchan = wchan
		}
		return t.Wchan != "", nil
	case "stat":
		stat, err := procfile.ParseStat(data)
		t.StartTicks, t.CPU, t.Kernel = stat.StartTicks, stat.CPUTime, procfile.NoUserSide(stat.Flags, stat.Name)
		if err == nil {
			t.Name = stat.Name // lossless, which status is not on every kernel
		}
		return true, err
	case "syscall":
		t.Call, err = parseSyscall(data)
		return t.Call.Known, err
	}
	if len(data) == 0 {
		return false, nil
	}
	var stack *evidence.Stack
	if _, sent := tr.stacks[string(data)]; !sent {
		if stack, err = parseKernelStack(data); err != nil {
			return true, err
		}
	}
	record.Stack = tr.stacks.ref(string(data), func() *evidence.Stack { return stack })
	return true, nil
}
