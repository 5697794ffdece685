package collector

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

const (
	// A process is kept for keepPinned, with its binaries open, and maxPinned are at a time.
	keepPinned, maxPinned = time.Minute, surfaces.MaxTogether
	// keepHelpers is how long a helper waits for the next look.
	keepHelpers = 5 * time.Second
	// One look reads at most maxHolders other processes, in maxLookRounds.
	maxHolders, maxLookRounds = 6, 10
	// The search of the host's descriptors may take one part in searchShare of the time.
	searchShare = 200
	maxLookGaps = 16
)

// looks takes the looks of a watch. It keeps processes pinned and helpers running from one to the next, which is most of
// the cost of a collection.
type looks struct {
	*job
	useEBPF bool
	// A helper has open the files of one owner, so a service and its peers have a lane each.
	lanes  []*lane
	pinned map[int]*pinned

	holdings   *observe.Holdings
	searched   observe.Reading
	searchFrom time.Time

	helpersUsed time.Duration
	gaps        observe.Readings
	leaks       []evidence.LeakedHelper
}

type lane struct {
	session *helper.Session
	reader  *surfaces.Reader
	owner   string
	usedAt  time.Time
}

type pinned struct {
	*surfaces.Target
	surfaces.Refreshed
	name      string // that the samples gave it
	since, at time.Time
	// peers are the processes that it has waited for, the latest first.
	peers     []int
	throttled map[string]uint64
}

// newQuietReader returns a reader that reports no progress.
func (j *job) newQuietReader() (*helper.Session, *surfaces.Reader) {
	quiet := job{Collector: j.Collector, options: j.options, host: j.host, deadline: j.deadline}
	quiet.options.Progress = func(string) {}
	session, reader := quiet.newReader()
	session.GaveWay = func(why observe.Outcome) { j.gaveWay.Store(&why) }
	return session, reader
}

func (j *job) newLooks() *looks {
	l := &looks{job: j, pinned: map[int]*pinned{}}
	for range min(2, 1+j.config.LeakBudget/DefaultLeakBudget) {
		session, reader := j.newQuietReader()
		if j.config.LeakBudget >= slotsToKeepOne {
			session.KeepIdle = keepHelpers
		}
		l.lanes = append(l.lanes, &lane{session: session, reader: reader})
	}
	l.helpersUsed = l.helpersCPU()
	return l
}

func (l *looks) close() []evidence.LeakedHelper {
	for pid := range l.pinned {
		l.drop(pid)
	}
	for _, one := range l.lanes {
		one.session.Renew(l.options.SurfaceTimeout, time.Now().Add(time.Second))
		l.leaks = append(l.leaks, one.session.Close()...)
	}
	return l.leaks
}

func (l *looks) drop(pid int) {
	l.pinned[pid].Close()
	delete(l.pinned, pid)
}

func (l *looks) helpersCPU() time.Duration {
	var ended unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &ended) // it fails only for another who
	sum := time.Duration(ended.Utime.Nano() + ended.Stime.Nano())
	for _, one := range l.lanes {
		sum += one.session.CPUTime()
	}
	return sum
}

func (l *looks) laneOf(t *surfaces.Target) *lane {
	i := slices.IndexFunc(l.lanes, func(one *lane) bool { return one.owner == t.Owner() })
	chosen := slices.MinFunc(l.lanes, func(x, y *lane) int { return x.usedAt.Compare(y.usedAt) })
	if i >= 0 {
		chosen = l.lanes[i]
	}
	chosen.owner, chosen.usedAt = t.Owner(), time.Now()
	return chosen
}
