package job

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

const (
	// The counters are read every second, or four times within a short stall limit.
	usualInterval, leastInterval = time.Second, 50 * time.Millisecond
	// Reading them may use one part in readingShare of a CPU, and the search for deadlocks one in searchShare.
	readingShare, searchShare = 500, 500
	// searchAdvance is how much CPU time that search may use ahead of its share.
	searchAdvance = 500 * time.Millisecond
)

// deadlocks is what the search for them remembers.
type deadlocks struct {
	sync.Mutex
	examined []diagnose.StillThread
	reported []string
	paidUpTo time.Time // when its share will have covered what it has used
}

// startWatching reads the job's counters until it stalls, and reports each deadlock meanwhile.
func (j *job) startWatching() (stalled <-chan Finding, stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	found := make(chan Finding, 1)
	go j.watch(ctx, found)
	return found, stop
}

func (j *job) watch(ctx context.Context, stalled chan<- Finding) {
	interval := usualInterval
	if j.Stall > 0 {
		interval = max(leastInterval, min(interval, j.Stall/4))
	}
	var (
		last, quietSince observe.Usage
		quiet            time.Duration
	)
	for pause := interval; sleep(ctx, pause); {
		used := cpuTime(unix.RUSAGE_SELF)
		now := j.usage(last)
		// Time in which this process could not look, as when it was stopped with the job, is not known to be quiet.
		gap := min(now.At.Sub(last.At), 2*pause)
		pause = max(interval, (cpuTime(unix.RUSAGE_SELF)-used)*readingShare)

		works := progress.Worked(last, now, gap)
		if quiet += gap; progress.Worked(quietSince, now, j.Stall) {
			quietSince, quiet = now, 0
		}
		if j.Stall > 0 && quiet >= j.Stall && !works && !progress.WantsCPU(now) {
			finding := j.examine(ctx, Reason{Kind: Stalled})
			if after := j.usage(now); !progress.Worked(now, after, after.At.Sub(now.At)) { // it may have woken meanwhile
				stalled <- finding
				return
			}
			quietSince, quiet = now, 0
		} else {
			j.searchForDeadlock(ctx, diagnose.MayBeDeadlocked(last, now, works))
		}
		last = now
	}
}

// readTimeout is how long the counters may take to read.
const readTimeout = 5 * time.Second

// usage reads the job's counters. While a read is stuck behind an exec, they are taken to be as they were.
func (j *job) usage(last observe.Usage) observe.Usage {
	if j.reading.CompareAndSwap(false, true) {
		read := make(chan observe.Usage, 1)
		go func() {
			usage := surfaces.ReadUsage(j.processes())
			j.reading.Store(false)
			read <- usage
		}()
		select {
		case usage := <-read:
			return usage
		case <-time.After(readTimeout):
		}
	}
	last.At = time.Now()
	return last
}

// searchForDeadlock examines the job if a suspect is new, and reports it if a deadlock is.
func (j *job) searchForDeadlock(ctx context.Context, suspects []diagnose.StillThread) {
	d := &j.deadlocks
	d.Lock()
	defer d.Unlock()
	d.examined = slices.DeleteFunc(d.examined, func(t diagnose.StillThread) bool { return !slices.Contains(suspects, t) })
	if time.Until(d.paidUpTo) > searchAdvance*searchShare || !hasNew(suspects, d.examined) {
		return
	}
	spent := func() time.Duration { return cpuTime(unix.RUSAGE_SELF) + cpuTime(unix.RUSAGE_CHILDREN) }
	used := spent()
	finding := j.examine(ctx, Reason{Kind: Suspected})
	if d.paidUpTo.Before(time.Now()) {
		d.paidUpTo = time.Now()
	}
	d.examined, d.paidUpTo = suspects, d.paidUpTo.Add((spent()-used)*searchShare)
	if ctx.Err() == nil && hasNew(finding.Deadlocks, d.reported) {
		d.reported = finding.Deadlocks
		go finding.Report() // a reader that is stuck must not hide a stall
	}
}

func hasNew[T comparable](items, known []T) bool {
	return slices.ContainsFunc(items, func(item T) bool { return !slices.Contains(known, item) })
}

func cpuTime(who int) time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(who, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// sleep reports whether the whole time has passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
