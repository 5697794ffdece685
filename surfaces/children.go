package surfaces

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// Children reads the child processes of every thread.
func (r *Reader) Children(ctx context.Context, t *Target) {
	end := stopwatch(observe.Children, t.path("task/*/children"))
	t.Children = nil
	outcome := ask(ctx, r, t, 0, childrenJob, helper.Call[int, observe.Child]{
		Surface: observe.Children, Request: len(t.NSPIDs) - 1, Files: []*os.File{t.pin.Dir},
		Each: func(child observe.Child) { t.Children = append(t.Children, child) },
	}).Outcome
	if outcome.Status == evidence.StatusUnsupported {
		var all []Listed
		all, outcome = r.Processes(ctx, nil)
		for _, process := range all {
			if process.PPID == t.PID {
				t.Children = append(t.Children, observe.Child{PID: process.PID})
			}
		}
	}
	var text []byte
	for _, child := range t.Children {
		text = fmt.Appendf(text, "%d\tof thread %d\n", child.PID, child.Parent)
	}
	reading := end(outcome)
	attach(&reading, text, "no_child")
	observe.SetFacts(&reading, count{len(t.Children)})
	t.Readings.Put(reading)
}

// The request is how many PID namespaces lie between the collector and the parent.
var childrenJob = helper.Job[int, observe.Child]{Name: "children", Run: func(level int, out *helper.Stream[observe.Child]) error {
	if !procfile.Root.Has("/proc/thread-self/children") {
		return observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "this kernel has no children files")
	}
	tids, err := out.Dir(0).Numbers("task", MaxThreads)
	var buf []byte
	for _, tid := range tids {
		out.Begin(helper.Step{TID: tid})
		var readErr error
		if buf, readErr = out.Dir(0).Read("task/"+strconv.Itoa(tid)+"/children", buf, 8<<20); procfile.Gone(readErr) {
			continue
		} else if readErr != nil {
			return readErr
		}
		pids, parseErr := procfile.ParseNumbers(buf)
		if parseErr != nil {
			return parseErr
		}
		for _, pid := range pids {
			child := observe.Child{PID: pid, Parent: tid}
			if level > 0 {
				child.NSPID = idAt(procfile.Root, "/proc/"+strconv.Itoa(pid), level)
			}
			out.Send(child)
		}
	}
	return err
}}
