package surfaces

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	// maxFailingCalls caps the calls that a bundle names for one process.
	maxFailingCalls = 32
	// afterWatch is kept back from the deadline, to detach and to fetch the counts.
	afterWatch = 100 * time.Millisecond
)

var noTimeToWatch = observe.Fail(evidence.StatusUnsupported, "no_time", "too little time was left to watch its calls")

var callsSource = source{
	id: observe.Calls, from: "eBPF on the tracepoint sys_exit", whyEmpty: "no_call_failed",
	jobs: []helper.Servable{callsJob}, read: watchCalls,
}

// watchCalls watches all the processes of an order at once, and gives each its own reading.
func watchCalls(rd *read) observe.Outcome {
	request, started := callsRequest{Order: *rd.need.Watch, Collector: os.Getpid()}, time.Now()
	if deadline, ok := rd.ctx.Deadline(); ok {
		request.Deadline = deadline.Add(-afterWatch)
	}
	outcome := noTimeToWatch
	if request.timeLeft() > 0 {
		outcome = run(rd, callsJob, helper.Call[callsRequest, watchRecord]{Request: request, Each: func(got watchRecord) {
			if p := rd.watchedProcess(got.PID); p != nil {
				got.Watched.Woke = append(got.Watched.Woke, rd.sleepersOf(got.PID, got.Gone)...)
				nameFiles(p, got.Watched.Tries)
				p.Watched.Add(got.Watched)
			}
		}}).Outcome
	}
	if outcome == noTimeToWatch && rd.target.Watched.Times > 0 {
		outcome = truncated("too little time was left to watch its calls again")
	}
	for _, pid := range request.Order.PIDs {
		if p := rd.watchedProcess(pid); p != nil && pid != rd.target.PID {
			reading := observe.Reading{ID: rd.id, Source: rd.from, Outcome: outcome, Duration: time.Since(started), At: Now().Monotonic}
			describeCalls(&reading, p.Watched)
			attach(&reading, reading.Artifact, rd.whyEmpty)
			p.Readings.Put(reading)
		}
	}
	describeCalls(&rd.out, rd.target.Watched)
	return outcome
}

func (rd *read) watchedProcess(pid int) *observe.Process {
	if pid == rd.target.PID {
		return rd.target.Process
	}
	return rd.world.Processes[pid]
}

// sleepersOf returns those of some threads for which pid is the nearest watched process.
func (rd *read) sleepersOf(pid int, threads []observe.Seed) (tids []int) {
	const generations = 6
	for _, thread := range threads {
		owner := thread.PID
		for range generations {
			if p := rd.world.Processes[owner]; p != nil && !slices.Contains(rd.need.Watch.PIDs, owner) {
				owner = p.PPID
			}
		}
		if owner == pid {
			tids = append(tids, thread.TID)
		}
	}
	return tids
}

// nameFiles gives the whole path to the locks on files that the process keeps open, and cleans all names, most of all
// those that are of no file.
func nameFiles(p *observe.Process, tries []observe.Try) {
	for i, try := range tries {
		if d := p.Descriptors[try.FD]; try.Lock != nil && d.IsPath() && d.Inode == try.Lock.Inode {
			tries[i].Path = d.Target
		}
		if slices.Contains([]syscall.Errno{syscall.ENOENT, syscall.ENOTDIR, syscall.ENAMETOOLONG}, try.Err) {
			tries[i].Path, tries[i].Address = redact.MissingFile(try.Path), redact.MissingFile(try.Address)
		}
		clean := &tries[i]
		clean.Path, clean.Folder, clean.Address = redact.Path(clean.Path), redact.Path(try.Folder), redact.Path(clean.Address)
		clean.Child = redact.Name(try.Child)
	}
}

func describeCalls(reading *observe.Reading, watched observe.Watched) {
	if watched.Times == 0 {
		return
	}
	facts := evidence.CallsFacts{WatchedMS: watched.For.Milliseconds(), Watches: watched.Times, Lost: watched.Lost}
	var failing []observe.Try
	for _, try := range watched.Tries {
		if facts.Calls += int64(try.Count); try.Err != 0 {
			facts.Failed, failing = facts.Failed+int64(try.Count), append(failing, try)
		}
	}
	// A program fails to find many files as it starts, and those must not push out its lock or its connect.
	weight := func(try observe.Try) int {
		if try.Lock != nil || try.Address != "" {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(failing, func(a, b observe.Try) int {
		return cmp.Or(weight(b)-weight(a), b.Count-a.Count, cmp.Compare(b.Last, a.Last))
	})
	for _, try := range failing[:min(len(failing), maxFailingCalls)] {
		call := evidence.FailingCall{
			TID: try.TID, Child: text.Escape(try.Child), Call: try.Call, Count: try.Count,
			Error: cmp.Or(unix.ErrnoName(try.Err), strconv.Itoa(int(try.Err))),
			Path:  text.Escape(try.Path), Address: text.Escape(try.Address),
		}
		if try.Lock != nil {
			call.Inode = try.Lock.Inode
		} else if try.File != nil {
			call.Inode = try.File.Inode
		}
		object := cmp.Or(try.Path, try.Address)
		if try.FD >= 0 {
			call.FD, object = new(try.FD), cmp.Or(object, "fd "+strconv.Itoa(try.FD))
		}
		facts.Failing = append(facts.Failing, call)
		reading.Artifact = fmt.Appendf(reading.Artifact, "%d\t%s\t%s\t%s\t%s\n",
			try.Count, cell(cmp.Or(try.Child, strconv.Itoa(try.TID))), try.Call, call.Error, cell(object))
	}
	observe.SetFacts(reading, facts)
}
