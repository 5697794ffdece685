package surfaces

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

type hostIDsRequest struct {
	Namespace string
	Level     int
	IDs       []int
}

type hostID struct{ Inner, Host int }

// HostIDs finds the threads that have the given IDs in the PID namespace of a process.
func (r *Reader) HostIDs(ctx context.Context, t *Target, ids []int) {
	end := stopwatch(observe.HostIDs, "/proc/*/task/*/status")
	if t.HostIDs == nil {
		t.HostIDs = map[int]int{}
	}
	for _, id := range ids {
		t.HostIDs[id] = 0
	}
	var text []byte
	if earlier := t.Readings.Find(observe.HostIDs); earlier != nil {
		text = earlier.Artifact
	}
	request := sweepRequest[hostIDsRequest]{Options: hostIDsRequest{t.Namespaces["pid"], len(t.NSPIDs) - 1, ids}}
	reading := end(sweep(ctx, r, hostIDsJob, observe.HostIDs, request, func() func(hostID) {
		return func(id hostID) {
			t.HostIDs[id.Inner], text = id.Host, fmt.Appendf(text, "%d\tis thread %d\n", id.Inner, id.Host)
		}
	}, func(int) {}))
	attach(&reading, text, "no_such_thread")
	t.Readings.Put(reading)
}

var hostIDsJob = helper.Job[sweepRequest[hostIDsRequest], hostID]{Name: "host_ids", Run: func(req sweepRequest[hostIDsRequest], out *helper.Stream[hostID]) error {
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		// A process whose namespace may not be read could not be followed either.
		if namespace, _ := dir.Link("ns/pid"); namespace == "" || namespace != req.Options.Namespace {
			return nil
		}
		tids, err := dir.Numbers("task", MaxThreads)
		for _, tid := range tids {
			out.Begin(helper.Step{PID: pid})
			if inner := idAt(dir, "task/"+strconv.Itoa(tid), req.Options.Level); slices.Contains(req.Options.IDs, inner) {
				out.Send(hostID{inner, tid})
			}
		}
		return err
	})
}}

// idAt returns the ID that a task has some PID namespaces further in, or 0 if it has none or is gone.
func idAt(dir procfile.Dir, task string, level int) int {
	data, _ := dir.Read(task+"/status", nil, procfile.StatusLimit)
	if status, err := procfile.ParseStatus(data); err == nil && level < len(status.NSPIDs) {
		return status.NSPIDs[level]
	}
	return 0
}
