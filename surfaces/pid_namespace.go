package surfaces

import (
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

var hostIDsSource = source{
	id: observe.HostIDs, from: "/proc/*/task/*/status", adds: true, whyEmpty: "no_such_thread",
	jobs: []helper.Servable{hostIDsJob}, read: findHostIDs,
}

// findHostIDs finds the threads that have the given IDs in the PID namespace of a process.
func findHostIDs(rd *read) observe.Outcome {
	t := rd.target
	if t.HostIDs == nil {
		t.HostIDs = map[int]int{}
	}
	request := sweepRequest[hostIDsRequest]{Options: hostIDsRequest{Namespace: t.Namespaces["pid"], Level: len(t.NSPIDs) - 1}}
	for _, id := range rd.need.IDs {
		t.HostIDs[int(id)], request.Options.IDs = 0, append(request.Options.IDs, int(id))
	}
	return sweep(rd.ctx, rd.Reader, hostIDsJob, observe.HostIDs, request, func() func(hostID) {
		return func(id hostID) {
			t.HostIDs[id.Inner] = id.Host
			rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\tis thread %d\n", id.Inner, id.Host)
		}
	}, func(int) {})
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
