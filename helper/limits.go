package helper

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/observe"
)

// The reasons of a read that gave way to a limit of the collector's cgroup.
const (
	ReasonMemoryLimit = "memory_limit"
	ReasonPIDsLimit   = "pids_limit"
)

const (
	// helperBytes is what a helper takes to start and do a small job, and heavyBytes what a heavy job adds at once.
	helperBytes = 5 << 20
	heavyBytes  = 10 << 20
	// helperPIDs covers a helper's threads, those that the collector may still start, and a few for the target.
	helperPIDs = 14
	// frameFactor is about how many times its size a frame takes once it is decoded and analysed.
	frameFactor = 16
	// exitNoMemory is the exit status of a helper that gave way.
	exitNoMemory = 3
)

var (
	errNoMemory = observe.Fail(evidence.StatusSelfError, ReasonMemoryLimit,
		"too little memory is left in procwitness's cgroup; run it outside that cgroup, as from the host")
	errNoPIDs = observe.Fail(evidence.StatusSelfError, ReasonPIDsLimit,
		"procwitness's cgroup is too near its pids.max to start a helper; run it outside that cgroup, as from the host")
)

// newMargin returns the memory that a session leaves to the others in its cgroup, or 0 if there is no limit.
func newMargin() int64 {
	const least, most = 1 << 20, 32 << 20
	free := headroom.Memory()
	if free == headroom.Unlimited {
		return 0
	}
	return min(max(free/5, least), most)
}

// reserve returns the memory that a job must leave free, or 0 if there is no limit. Beside the margin, the collector
// will need about as much again as it has read, to judge and seal it.
func (s *Session) reserve() int64 {
	const heapAtStart, most = 2 << 20, 128 << 20
	if s.margin == 0 {
		return 0
	}
	return s.margin + min(max(headroom.LiveHeap()-heapAtStart, 0), most)
}

// roomForHelper returns why no helper can be started now, or nil.
func (s *Session) roomForHelper() error {
	switch {
	case headroom.PIDs() < helperPIDs:
		return errNoPIDs
	case !headroom.MakeRoom(s.reserve() + helperBytes):
		return errNoMemory
	}
	return nil
}

// helperEnv fits a helper's runtime to the headroom.
func helperEnv() []string {
	const heapLimit, gcPercent = 64 << 20, 400
	procs := 2
	if headroom.Tight() {
		procs = 1
	}
	return []string{
		fmt.Sprint("GOMAXPROCS=", procs), fmt.Sprint("GOGC=", headroom.GCPercent(headroom.Memory(), gcPercent)),
		fmt.Sprint("GOMEMLIMIT=", heapLimit), "GOTRACEBACK=none",
	}
}

// watchMemory calls short if less than bytes is free, until the function that it returns is called. It catches what a
// helper allocates between two of its own checks. The less is left, the more often it looks.
func watchMemory(bytes int64, short func()) (stop func()) {
	const fastestGrowth = 2 << 20 // bytes in a millisecond
	done := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for spare := headroom.Memory() - bytes; spare >= 0; spare = headroom.Memory() - bytes {
			select {
			case <-done:
				return
			case <-time.After(time.Duration(min(1+spare/fastestGrowth, 1000)) * time.Millisecond):
			}
		}
		short()
	})
	return func() {
		close(done)
		watching.Wait()
	}
}

// memoryGuard ends a job before it takes the memory that it must leave free.
type memoryGuard struct {
	giveWay func() // does not return

	mu        sync.Mutex
	reserve   int64 // 0 if there is no limit
	checkedAt time.Time
	claimed   int // since then
}

// ownGuard is that of this process, if it is a helper.
var ownGuard = memoryGuard{giveWay: func() { os.Exit(exitNoMemory) }}

// Claim is called in a helper before it fills so many bytes. If they do not fit, the helper ends.
func Claim(bytes int) { ownGuard.claim(bytes) }

func (g *memoryGuard) claim(bytes int) {
	if !g.fits(bytes) {
		g.giveWay()
	}
}

func (g *memoryGuard) fits(bytes int) bool {
	const checkEvery, checkEveryBytes = 250 * time.Microsecond, 128 << 10
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.claimed += bytes; g.reserve == 0 || g.claimed < checkEveryBytes && time.Since(g.checkedAt) < checkEvery {
		return true
	}
	fits := headroom.MakeRoom(g.reserve + int64(bytes))
	g.checkedAt, g.claimed = time.Now(), 0
	return fits
}
