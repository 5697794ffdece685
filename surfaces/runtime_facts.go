package surfaces

import (
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
)

// The caps on what a runtime may report.
const (
	maxTasks        = 20_000
	maxTaskFrames   = 256
	maxAllFrames    = 100_000
	maxNameBytes    = 256
	maxTaskHolders  = 64
	maxRuntimeFacts = 2 << 20
)

// foundRuntime is a runtime on its way from a helper, with each distinct stack once.
type foundRuntime struct {
	Runtime    observe.Runtime // without frames
	Stacks     [][]observe.SourceFrame
	StackOf    []int // for each task
	Outcome    observe.Outcome
	WantDevice string
	WantFiles  []string // that only a helper with privileges can open
}

func shortName(name string) string { return name[:min(len(name), maxNameBytes)] }

// packRuntime bounds what a reader gave, and cleans its names.
func packRuntime(r observe.Runtime) foundRuntime {
	found, index, frames := foundRuntime{Outcome: observe.OK}, map[string]int{}, 0
	if len(r.Tasks) > maxTasks {
		r.Tasks, r.Covers, found.Outcome = r.Tasks[:maxTasks], false, truncated("only "+strconv.Itoa(maxTasks)+" tasks were read")
	}
	r.Program, r.Version = shortName(redact.Label(r.Program)), shortName(r.Version)
	var key []byte
	for i := range r.Tasks {
		task := &r.Tasks[i]
		stack := task.Frames[:min(len(task.Frames), maxTaskFrames)]
		key = appendStackKey(key[:0], stack)
		at, known := index[string(key)]
		if !known {
			if frames > maxAllFrames {
				const fewFrames = 8
				stack, found.Outcome = stack[:min(len(stack), fewFrames)], truncated("only the innermost frames of some tasks were kept")
			}
			at, frames = len(found.Stacks), frames+len(stack)
			index[string(key)], found.Stacks = at, append(found.Stacks, cleanFrames(stack))
		}
		task.Frames, found.StackOf = nil, append(found.StackOf, at)
		task.Name, task.Wait.What = shortName(redact.TaskName(task.Name)), shortName(task.Wait.What)
	}
	found.Runtime = r
	return found
}

func appendStackKey(key []byte, stack []observe.SourceFrame) []byte {
	for _, f := range stack {
		key = append(append(append(key, f.Function...), 0), f.File...)
		key = append(strconv.AppendInt(append(key, 0), int64(f.Line), 10), 0)
	}
	return key
}

func cleanFrames(stack []observe.SourceFrame) []observe.SourceFrame {
	stack = slices.Clone(stack)
	for i := range stack {
		f := &stack[i]
		f.Function, f.File = shortName(f.Function), redact.Label(f.File)
		f.File, f.Line = f.File[max(0, len(f.File)-maxNameBytes):], max(0, int(int32(f.Line)))
	}
	return stack
}

func (f foundRuntime) unpack() observe.Runtime {
	for i, at := range f.StackOf[:min(len(f.StackOf), len(f.Runtime.Tasks))] {
		if at >= 0 && at < len(f.Stacks) {
			f.Runtime.Tasks[i].Frames = f.Stacks[at]
		}
	}
	return f.Runtime
}

// runtimeFacts lists the tasks, as far as they fit. Those that wait for another, and those that they wait for,
// are the last to be left out.
func runtimeFacts(r *observe.Runtime) evidence.RuntimeFacts {
	const taskBytes, holderBytes, frameBytes = 130, 50, 70
	facts := evidence.RuntimeFacts{
		Runtime: r.Name, Version: text.Escape(r.Version), Program: text.Escape(r.Program),
		HeapScan: map[observe.Scan]string{observe.ScanWhole: "whole", observe.ScanPartial: "partial"}[r.Scan],
	}
	matters := map[observe.TaskID]bool{}
	for _, task := range r.Tasks {
		matters[task.ID] = matters[task.ID] || task.Main || task.Wait.State >= observe.TaskJoins || task.Wait.Unreachable
		for _, holder := range task.Wait.Holders {
			matters[holder.Task] = matters[holder.Task] || holder.PID == 0
		}
	}
	bytes, stacks := 0, map[*observe.SourceFrame]int{} // equal stacks share their frames
	for _, first := range []bool{true, false} {
		for i := range r.Tasks {
			task := &r.Tasks[i]
			if matters[task.ID] != first {
				continue
			}
			if bytes > maxRuntimeFacts {
				facts.Omitted += 1 + task.Alike
				continue
			}
			fact := taskFact(task)
			bytes += taskBytes + len(fact.Name) + holderBytes*len(fact.Holders)
			if len(task.Frames) > 0 {
				at, known := stacks[&task.Frames[0]]
				if !known {
					at, stacks[&task.Frames[0]] = len(facts.Stacks), len(facts.Stacks)
					facts.Stacks = append(facts.Stacks, frameFacts(task.Frames))
					for _, f := range facts.Stacks[at] {
						bytes += frameBytes + len(f.Function) + len(f.File)
					}
				}
				fact.Stack = &at
			}
			facts.Tasks = append(facts.Tasks, fact)
		}
	}
	return facts
}

func taskFact(task *observe.Task) evidence.Task {
	wait := task.Wait
	fact := evidence.Task{
		ID: uint64(task.ID), TID: task.TID, Name: text.Escape(task.Name), Count: 1 + task.Alike, OwnsThread: task.OwnsThread,
		Runtime: task.Runtime, Unreachable: wait.Unreachable, Queued: task.Queued, TransactionMS: task.Session.TransactionAge.Milliseconds(),
		Waits: text.Escape(wait.What), Remark: text.Escape(task.Remark), WaitedMS: wait.Age.Milliseconds(),
	}
	for _, holder := range wait.Holders[:min(len(wait.Holders), maxTaskHolders)] {
		fact.Holders = append(fact.Holders, evidence.TaskHolder{PID: holder.PID, Task: uint64(holder.Task)})
	}
	return fact
}

func frameFacts(frames []observe.SourceFrame) []evidence.SourceFrame {
	facts := make([]evidence.SourceFrame, len(frames))
	for i, f := range frames {
		facts[i] = evidence.SourceFrame{
			Function: text.Escape(f.Function), File: text.Escape(f.File), Line: f.Line, Inlined: f.Inlined, Library: f.Library,
		}
	}
	return facts
}
