package surfaces

import (
	"fmt"
	"os"
	"slices"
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
	request := childrenRequest{Level: len(t.NSPIDs) - 1, Some: t.state.knowsParents, TIDs: t.state.parents}
	threads, level := t.ThreadCount, request.Level
	if t.state.knowsParents = false; request.Some {
		threads = len(request.TIDs)
	}
	byList := threads > headroom.Threads(manyThreads)
	if !byList {
		outcome = run(rd, childrenJob, helper.Call[childrenRequest, observe.Child]{
			Request: request, Files: []*os.File{t.pin.Dir},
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

type childrenRequest struct {
	Level int // how many PID namespaces lie between the collector and the parent
	// Some says that only TIDs had children.
	Some bool
	TIDs []int
}

var childrenJob = helper.Job[childrenRequest, observe.Child]{Name: "children", Run: func(req childrenRequest, out *helper.Stream[observe.Child]) (err error) {
	if !procfile.Root.Has("/proc/thread-self/children") {
		return observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "this kernel has no children files")
	}
	tids, level := slices.Sorted(slices.Values(req.TIDs)), req.Level
	// A thread that ends leaves its children to another.
	if !req.Some || slices.ContainsFunc(tids, func(tid int) bool { return !out.Dir(0).Has("task/" + strconv.Itoa(tid)) }) {
		tids, err = out.Dir(0).Numbers("task", MaxThreads)
	}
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
