package surfaces

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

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

var holdersSource = source{id: observe.Holders, from: "/proc/*/fd", jobs: []helper.Servable{holdersJob}, read: searchHolders}

// searchHolders makes the one pass over the descriptors of the host that tells who has the other end of a pipe,
// a socket or a terminal, holds a lock, or serves a FUSE mount. It leaves out the collector, which may share a
// pipe with its target.
func searchHolders(rd *read) observe.Outcome {
	found, options := &observe.Holdings{}, holdersOptions{}
	if deadline, bounded := rd.ctx.Deadline(); bounded { // what it finds must still be followed
		options.Until = time.Now().Add(time.Until(deadline) * 2 / 3)
	}
	outcome := sweep(rd.ctx, rd.Reader, holdersJob, observe.Holders, sweepRequest[holdersOptions]{Options: options}, func() func(observe.Holding) {
		return func(holding observe.Holding) {
			if holding.PID != os.Getpid() {
				found.Processes = append(found.Processes, holding)
			}
		}
	}, func(int) {})
	rd.world.Holdings = found
	observe.SetFacts(&rd.out, holdersFacts{len(found.Processes)})
	return someDenied(outcome) // a holder that was not found becomes an unknown
}

type holdersOptions struct{ Until time.Time }

type holdersFacts struct {
	Processes int `json:"processes_with_candidates"`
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

// HoldersAmong gives the search its artifact: what it found in some processes. The open files of the rest of the
// host stay out of a bundle.
func HoldersAmong(search observe.Reading, holdings *observe.Holdings, pids []int) observe.Reading {
	var text []byte
	for _, pid := range pids {
		if holding := holdings.Find(pid); holding != nil {
			for _, d := range holding.Descriptors[:min(len(holding.Descriptors), maxDescriptors)] {
				text = appendDescriptor(fmt.Appendf(text, "%d\t", pid), d)
			}
		}
	}
	attach(&search, text, "no_holder_found")
	return search
}

// canHold reports whether a descriptor can be what another process waits for.
func canHold(d observe.Descriptor) bool {
	return d.IsPipe() || d.IsSocket() || d.IsPath() && d.Target != "/dev/null" || d.IsAnonymous("[eventfd]") || d.IsAnonymous("[userfaultfd]")
}

var holdersJob = helper.Job[sweepRequest[holdersOptions], observe.Holding]{Name: "holders", Run: func(req sweepRequest[holdersOptions], out *helper.Stream[observe.Holding]) error {
	reader := descriptorReader{wantInfo: func(d observe.Descriptor) bool { return canHold(d) && !d.IsSocket() && !d.IsTerminal() }}
	left := maxSearchedDescriptors
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		if until := req.Options.Until; left <= 0 || !until.IsZero() && time.Now().After(until) {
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
			holding.Name, holding.StartTicks, holding.PPID, holding.Terminal = stat.Name, stat.StartTicks, stat.PPID, stat.Terminal
			out.Send(holding)
		}
		return listErr
	})
}}
