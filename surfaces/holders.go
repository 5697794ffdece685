package surfaces

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// The limits of the holder search.
const (
	maxSearchedDescriptors = 400_000
	maxSearchedPerProcess  = 65_536
)

// Holders makes the one pass over the descriptors of the host that tells who has the other end of a
// pipe or socket, holds a lock, or serves a FUSE mount. It leaves out the given process: the
// collector, which may share a pipe with its target.
func (r *Reader) Holders(ctx context.Context, w *observe.World, except int) {
	end := stopwatch(observe.Holders, "/proc/*/fd")
	outcome := sweep(ctx, r, holdersJob, observe.Holders, sweepRequest[bool]{}, func() func(observe.Holding) {
		return func(holding observe.Holding) {
			if holding.PID != except {
				w.Holdings = append(w.Holdings, holding)
			}
		}
	}, func(int) {})
	// Even root is refused some processes, as by a security module. What was found is sound all the
	// same, and a holder that was not found becomes an unknown.
	if outcome.Status == evidence.StatusPermissionDenied {
		outcome = observe.Fail(evidence.StatusTruncated, "some_denied", "not every process could be searched: "+outcome.Detail)
	}
	reading := end(outcome)
	observe.SetFacts(&reading, holdersFacts{len(w.Holdings)})
	w.Readings.Put(reading)
}

type holdersFacts struct {
	Processes int `json:"processes_with_candidates"`
}

// RereadHoldings reads anew what a process has open, its children, and the locks in its memory that
// were read before.
func (r *Reader) RereadHoldings(ctx context.Context, t *Target, w *observe.World) {
	r.Descriptors(ctx, t)
	if i := slices.IndexFunc(w.Holdings, func(h observe.Holding) bool { return h.PID == t.PID }); i >= 0 {
		w.Holdings[i].Descriptors = r.stillHeld(ctx, t, w.Holdings[i].Descriptors)
	}
	if t.Readings.Find(observe.Children) != nil {
		r.Children(ctx, t)
	}
	if len(t.Memory) > 0 {
		r.WaitMemory(ctx, t, slices.Collect(maps.Keys(t.Memory)))
	}
}

// stillHeld returns what the search would now find in a process whose table has just been read. The
// search goes further than a table does, so what it found beyond is read apart.
func (r *Reader) stillHeld(ctx context.Context, t *Target, before []observe.Descriptor) []observe.Descriptor {
	now := maps.Clone(t.Descriptors)
	if t.Readings.Outcome(observe.FDs).Status == evidence.StatusTruncated {
		var beyond []int
		for _, d := range before {
			if _, read := now[d.FD]; !read {
				beyond = append(beyond, d.FD)
			}
		}
		_ = r.readDescriptors(ctx, t, now, descriptorsRequest{First: beyond}) // what cannot be read counts as not held
	}
	held := slices.SortedFunc(maps.Values(now), func(x, y observe.Descriptor) int { return x.FD - y.FD })
	return slices.DeleteFunc(held, func(d observe.Descriptor) bool { return !canHold(d) })
}

// KeepHolders gives the search its artifact: what it found in the processes on the wait chain. The open
// files of the rest of the host stay out of the bundle.
func KeepHolders(w *observe.World) {
	reading := w.Readings.Find(observe.Holders)
	if reading == nil {
		return
	}
	var text []byte
	for _, holding := range w.Holdings {
		if w.Process(holding.PID) != nil {
			for _, d := range holding.Descriptors[:min(len(holding.Descriptors), maxDescriptors)] {
				text = appendDescriptor(fmt.Appendf(text, "%d\t", holding.PID), d)
			}
		}
	}
	attach(reading, text, "no_holder_found")
}

// canHold reports whether a descriptor can be what another process waits for.
func canHold(d observe.Descriptor) bool {
	common := d.Target == "/dev/null" || strings.HasPrefix(d.Target, "/dev/pts/")
	return d.IsPipe() || d.IsSocket() || d.IsPath() && !common
}

var holdersJob = helper.Job[sweepRequest[bool], observe.Holding]{Name: "holders", Run: func(req sweepRequest[bool], out *helper.Stream[observe.Holding]) error {
	reader := descriptorReader{wantInfo: func(d observe.Descriptor) bool { return canHold(d) && !d.IsSocket() }}
	left := maxSearchedDescriptors
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		if left <= 0 {
			return errEnough
		}
		fds, listErr := dir.Numbers("fd", maxSearchedPerProcess)
		files := dir
		if len(fds) == 0 && listErr == nil { // its first thread may have exited and left the table to the others
			if tids, _ := dir.Numbers("task", 2); len(tids) > 1 {
				if thread, err := dir.Open(fmt.Sprint("task/", tids[1])); err == nil {
					defer thread.Close()
					files = thread
					fds, listErr = files.Numbers("fd", maxSearchedPerProcess)
				}
			}
		}
		if errors.Is(listErr, procfile.ErrTooLong) {
			listErr = truncated(fmt.Sprintf("only the first %d descriptors of PID %d were searched", maxSearchedPerProcess, pid))
		}
		holding := observe.Holding{PID: pid}
		for _, fd := range fds {
			out.Begin(helper.Step{PID: pid})
			left--
			switch d, err := reader.read(files, fd); {
			case err == nil && canHold(d):
				holding.Descriptors = append(holding.Descriptors, d)
			case err != nil && !procfile.Gone(err):
				return err
			}
		}
		if len(holding.Descriptors) > 0 {
			data, err := dir.Read("stat", reader.buf, 4096)
			if err != nil {
				return err
			}
			stat, err := procfile.ParseStat(data)
			if err != nil {
				return err
			}
			holding.Name, holding.StartTicks = stat.Name, stat.StartTicks
			out.Send(holding)
		}
		return listErr
	})
}}
