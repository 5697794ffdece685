package surfaces

import (
	"fmt"
	"os"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

var childrenSource = source{
	id: observe.Children, from: "/proc/PID/task/*/children", changes: always, whyEmpty: "no_child", jobs: []helper.Servable{childrenJob},
	read: readChildren,
}

// readChildren reads the child processes of every thread.
func readChildren(rd *read) observe.Outcome {
	t := rd.target
	t.Children = nil
	// With more threads than this, the list of all processes is likely to be the shorter read.
	const manyThreads = 1024
	var outcome observe.Outcome
	byList, level := t.ThreadCount > headroom.Threads(manyThreads), len(t.NSPIDs)-1
	if !byList {
		outcome = run(rd, childrenJob, helper.Call[int, observe.Child]{
			Request: level, Files: []*os.File{t.pin.Dir},
			Each: func(child observe.Child) { t.Children = append(t.Children, child) },
		}).Outcome
	}
	if byList || outcome.Status == evidence.StatusUnsupported {
		var all []Listed
		all, outcome = rd.Processes(rd.ctx, nil)
		for _, process := range all {
			child := observe.Child{PID: process.PID}
			if level > 0 && level < len(process.NSPIDs) {
				child.NSPID = process.NSPIDs[level]
			}
			if process.PPID == t.PID {
				t.Children = append(t.Children, child)
			}
		}
	}
	for _, child := range t.Children {
		rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\tof thread %d\n", child.PID, child.Parent)
	}
	observe.SetFacts(&rd.out, count{len(t.Children)})
	return outcome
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
