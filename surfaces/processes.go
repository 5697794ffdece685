package surfaces

import (
	"context"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// Listed is a process in a list of the host's.
type Listed struct {
	PID, PPID int
	UID       uint32
	Name      string
	Cgroups   observe.Cgroups
	NSPIDs    []int
	Threads   int
	Zombie    bool
}

// Processes lists the given processes, or with nil all. It reads status and cgroup, which need
// neither the exec lock nor the memory of a process. Only where the name is a thread's, it also reads the link exe.
func (r *Reader) Processes(ctx context.Context, only []int) (list []Listed, outcome observe.Outcome) {
	outcome = sweep(ctx, r, processesJob, observe.Processes, sweepRequest[bool]{Only: only}, func() func(Listed) {
		return func(process Listed) { list = append(list, process) }
	}, func(int) {})
	return list, outcome
}

var processesJob = helper.Job[sweepRequest[bool], Listed]{Name: "processes", Run: func(req sweepRequest[bool], out *helper.Stream[Listed]) error {
	var buf []byte
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) (err error) {
		if buf, err = dir.Read("status", buf, procfile.StatusLimit); err != nil {
			return err
		}
		status, err := procfile.ParseStatus(buf)
		if err != nil {
			return err
		}
		process := Listed{PID: pid, PPID: status.PPID, UID: status.UID, Name: status.Name, NSPIDs: status.NSPIDs, Threads: status.Threads}
		process.Zombie = status.State == 'Z' && status.Threads <= 1
		if buf, err = procfile.ReadCgroups(dir, status.State == 'Z' && status.Threads > 1, buf); err == nil {
			process.Cgroups, err = procfile.ParseHostCgroups(buf)
		}
		if procfile.NamesOnlyAThread(process.Name) {
			if name, err := dir.ProgramName(); err == nil {
				process.Name = name
			}
		}
		out.Send(process)
		return err
	})
}}
