package surfaces

import (
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
	"github.com/procwitness/procwitness/internal/runtimes/readers"
)

var runtimeSource = source{
	id: observe.RuntimeTasks, from: "/proc/PID/mem", follows: observe.UserStack, changes: whenItRuns, dependsOnOthers: waitsForOthers, userOnly: true,
	applies: func(t *Target) bool { return t.binaries != nil && t.binaries.suspect() },
	jobs:    []helper.Servable{runtimeJob}, read: readRuntime,
}

// waitsForOthers reports whether a runtime says something that another process can change, as a database does.
func waitsForOthers(t *Target) bool {
	return !t.Readings.Outcome(observe.RuntimeTasks).IsOK() || slices.ContainsFunc(t.Runtime.Tasks, func(task observe.Task) bool {
		return task.Wait.Elsewhere || slices.ContainsFunc(task.Wait.Holders, func(h observe.TaskRef) bool { return h.PID != 0 })
	})
}

// suspect finds the runtimes that the process may run, and clears the way to the data files that they need.
// It is asked again when there are stacks, by which a runtime is known whose files have other names.
func (b *binaries) suspect() (found bool) {
	b.suspects = nil
	for _, reader := range readers.All {
		if reader.Suspects(b.target.Process) {
			b.suspects = append(b.suspects, reader)
		}
	}
	for _, m := range b.dataFiles() {
		b.want(m.Device)
	}
	return len(b.suspects) > 0
}

func (b *binaries) dataFiles() (files []unwind.Mapping) {
	for _, reader := range b.suspects {
		data, opens := reader.(runtimes.DataReader)
		if !opens {
			continue
		}
		for _, m := range b.target.Maps {
			if m.Inode != 0 && data.Opens(m) {
				files = append(files, unwind.Mapping{Start: m.Start, End: m.End, Path: m.Path, Device: m.Device, Inode: m.Inode})
			}
		}
	}
	return files
}

// sampleFile returns a file in which samples outlast the read of the stacks, if a runtime may want them.
func (b *binaries) sampleFile() *os.File {
	if b.samples == nil && len(b.suspects) > 0 {
		b.samples, _ = newScratch() // without it the runtime has no samples
	}
	return b.samples
}

func (b *binaries) dropSamples() {
	if b.samples != nil {
		_ = b.samples.Close()
	}
	b.samples, b.windows = nil, nil
}

// readRuntime reads the threads and tasks of a language runtime or a database.
func readRuntime(rd *read) (outcome observe.Outcome) {
	const maxHelpers = 4
	t, before := rd.target, rd.target.Runtime
	defer t.binaries.dropSamples()
	t.Runtime, t.scansHeap = observe.Runtime{}, t.scansHeap || rd.need.Scan
	if outcome := t.mapsOutcome(); !outcome.Usable() {
		return outcome
	}
	var found foundRuntime
	for range maxHelpers {
		found, outcome = askRuntime(rd, t.binaries)
		files := slices.DeleteFunc(found.WantFiles, func(file string) bool { return slices.Contains(t.binaries.debugFiles, file) })
		t.binaries.debugFiles = append(t.binaries.debugFiles, files...)
		if _, cleared := t.binaries.gated[found.WantDevice]; len(files) == 0 && (found.WantDevice == "" || cleared) {
			break
		}
		t.binaries.want(found.WantDevice)
	}
	if t.Runtime = found.unpack(); t.Runtime.Name == "" {
		return outcome
	}
	if t.scansHeap && t.Runtime.Scan == observe.ScanWanted { // it was asked for, and did not come about
		t.Runtime.Scan = observe.ScanPartial
	}
	keepSampledFrames(t.Process, &before)
	facts := runtimeFacts(&t.Runtime)
	observe.SetFacts(&rd.out, facts)
	if facts.Omitted > 0 {
		return worse(outcome, truncated("only some of the tasks are listed"))
	}
	return outcome
}

// askRuntime runs the reader, in the helper that unwound the stacks if that is still there.
func askRuntime(rd *read, b *binaries) (found foundRuntime, outcome observe.Outcome) {
	t := rd.target
	if outcome, stalled := t.behind(execLock | mmapLock); stalled {
		return found, outcome
	}
	rd.openTogether(rd.ctx, b)
	opening, leave := b.admit(rd.ctx, rd.Reader, true)
	defer leave()
	opening.Request.Exe = nil
	call := helper.Call[runtimeRequest, foundRuntime]{
		Devices: opening.Devices, Files: []*os.File{t.live}, Keep: true, Request: newRuntimeRequest(rd, b),
		Each: func(record foundRuntime) { found = record },
	}
	if b.samples != nil {
		call.Files = append(call.Files, b.samples)
	}
	opened := b.opening(opening.Request)
	if b.opened == opened {
		call.Resume, call.In = new(call.Request), b.helper
		call.Resume.Open = binariesRequest{PID: t.PID, Resume: true}
	}
	call.Request.Open = opening.Request
	result := run(rd, runtimeJob, call)
	switch b.opened = ""; {
	case result.IsOK():
		b.helper, b.opened = result.Helper, opened
		return found, found.Outcome
	case result.Reason == "helper_crashed":
		return found, observe.Fail(evidence.StatusIOError, reasonReaderFailed, result.Detail)
	}
	b.ruleOutStall(result)
	return found, result.Outcome
}

func newRuntimeRequest(rd *read, b *binaries) runtimeRequest {
	t := rd.target
	request := runtimeRequest{PID: t.PID, ExePath: t.ExePath, Maps: t.Maps, Samples: map[int][]sample{}, Scan: t.scansHeap, Once: t.Quick}
	if len(t.NSPIDs) > 0 {
		request.PID = t.NSPIDs[len(t.NSPIDs)-1]
	}
	if deadline, ok := rd.ctx.Deadline(); ok {
		request.Within = max(time.Until(deadline)/2, time.Millisecond)
	}
	for _, reader := range b.suspects {
		request.Readers = append(request.Readers, reader.Name())
	}
	stacks := map[*evidence.Stack]int{nil: 0}
	request.Functions = [][]string{nil}
	threads := t.Current()
	for i := range threads {
		thread := &threads[i]
		if thread.Dead() {
			continue
		}
		if _, known := stacks[thread.UserStack]; !known {
			var names []string
			for _, frame := range thread.UserStack.Frames {
				names = append(names, frame.Function)
			}
			stacks[thread.UserStack], request.Functions = len(request.Functions), append(request.Functions, names)
		}
		one := runtimeThread{TID: thread.TID, NSTID: thread.NSTID, Running: thread.State == 'R', Call: thread.Call, Stack: stacks[thread.UserStack]}
		if one.NSTID == 0 {
			one.NSTID = thread.TID
		}
		request.Threads = append(request.Threads, one)
	}
	if b.samples != nil {
		for _, w := range b.windows {
			request.Samples[w.TID] = w.Samples
		}
	}
	return request
}

// keepSampledFrames gives a running thread the frames that it had before, if a read without samples found none.
func keepSampledFrames(p *observe.Process, before *observe.Runtime) {
	for i := range p.Runtime.Tasks {
		task := &p.Runtime.Tasks[i]
		if thread := p.Thread(task.TID); len(task.Frames) > 0 || thread == nil || thread.Run == nil {
			continue
		}
		if then := before.Task(task.ID); then != nil {
			task.Frames = then.Frames
		}
	}
}
