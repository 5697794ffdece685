package surfaces

import (
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	watchCheckEvery = 5 * time.Millisecond
	// The calls have died down when none of a new kind has come for quietFor. A thread that is still at work, or
	// waits for a CPU, stretches that to busyQuietFor.
	quietFor, busyQuietFor = 30 * time.Millisecond, 400 * time.Millisecond
	// maxFamily caps the threads that are looked at to see whether one is at work.
	maxFamily = 256
)

type callsRequest struct {
	Order     observe.WatchOrder
	Collector int
	Deadline  time.Time // zero if there is none
}

func (req callsRequest) timeLeft() time.Duration {
	if req.Deadline.IsZero() {
		return math.MaxInt64
	}
	return time.Until(req.Deadline)
}

// watchRecord is one watch of one process.
type watchRecord struct {
	PID     int
	Watched observe.Watched
	// Gone are the sleepers, of any of the processes, that ended without a call being seen.
	Gone []observe.Seed
}

var callsJob = helper.Job[callsRequest, watchRecord]{Name: "calls", Heavy: true, Run: watchInHelper}

func watchInHelper(req callsRequest, out *helper.Stream[watchRecord]) error {
	if !procfile.Native() {
		return errForeignProc()
	}
	order := req.Order
	options := bpf.WatchOptions{PIDs: order.PIDs, Families: order.Families, Ignore: []int{req.Collector, os.Getpid()}}
	for _, sleeper := range order.Sleepers {
		options.Sleepers = append(options.Sleepers, sleeper.TID)
	}
	watch, err := bpf.StartWatch(options)
	if err != nil {
		return ebpfOutcome(err)
	}
	defer watch.Close()
	var clock unix.Timespec
	began := time.Now()
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock); err != nil {
		return err
	}
	if req.timeLeft() <= 0 {
		return noTimeToWatch
	}
	order.AtMost = min(order.AtMost, req.timeLeft())
	gone := awaitSleepers(watch, order, began, func() { out.Begin(helper.Step{Path: "sys_exit"}) })
	watch.Stop()
	length := time.Since(began)

	tries, err := watch.Tries()
	if err != nil {
		return ebpfOutcome(&bpf.Unavailable{Cause: bpf.Failed, Err: err})
	}
	woke := map[int][]int{}
	for _, tid := range options.Sleepers {
		pid := watch.Woken(tid)
		woke[pid] = append(woke[pid], tid)
	}
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(order.PIDs))) {
		findExisting(pid, tries[pid])
		out.Send(watchRecord{PID: pid, Gone: gone, Watched: observe.Watched{
			Began: time.Duration(clock.Nano()), For: length, Times: 1, Woke: woke[pid], Tries: tries[pid], Lost: watch.Lost(pid),
		}})
	}
	return nil
}

// awaitSleepers returns when the watch is over, with the sleepers that ended unseen.
func awaitSleepers(watch *bpf.Watch, order observe.WatchOrder, began time.Time, progress func()) (gone []observe.Seed) {
	asleep, distinct, lastNews := slices.Clone(order.Sleepers), uint64(0), began
	for time.Since(began) < order.AtMost {
		time.Sleep(min(watchCheckEvery, order.AtMost-time.Since(began)))
		progress()
		if now := watch.Distinct(); now != distinct {
			distinct, lastNews = now, time.Now()
		}
		// One sleeper that still sleeps is enough to go on, so those after it can wait.
		for len(asleep) > 0 {
			exists := procfile.Root.Has(taskPath(asleep[0]))
			woken := watch.Woken(asleep[0].TID) != 0
			// One that ended before the watch began has a successor, whose end shows in the calls of its parent.
			if !woken && (exists || distinct == 0) {
				break
			}
			if !woken {
				gone = append(gone, asleep[0])
			}
			asleep, lastNews = asleep[1:], time.Now()
		}
		quiet := time.Since(lastNews)
		if len(asleep) == 0 && time.Since(began) >= order.AtLeast && quiet >= quietFor && (quiet >= busyQuietFor || !atWork(order)) {
			break
		}
	}
	return gone
}

func taskPath(thread observe.Seed) string {
	return fmt.Sprintf("/proc/%d/task/%d", thread.PID, thread.TID)
}

// atWork reports whether a sleeper, or a descendant that is watched, runs or waits for a CPU or a disk.
func atWork(order observe.WatchOrder) bool {
	threads := slices.Clone(order.Sleepers)
	addChildren := func(of observe.Seed) {
		data, _ := procfile.Root.Read(taskPath(of)+"/children", nil, procfile.StatusLimit) // it may have ended
		children, _ := procfile.ParseNumbers(data)
		for _, pid := range children {
			threads = append(threads, observe.Seed{PID: pid, TID: pid})
		}
	}
	if order.Families {
		for _, pid := range order.PIDs {
			threads = append(threads, observe.Seed{PID: pid, TID: pid})
		}
	}
	for i := 0; i < min(len(threads), maxFamily); i++ {
		data, _ := procfile.Root.Read(taskPath(threads[i])+"/status", nil, procfile.StatusLimit)
		status, err := procfile.ParseStatus(data)
		switch {
		case err != nil || status.TGID == os.Getpid() || status.TGID == os.Getppid():
		case status.State == 'R' || status.State == 'D':
			return true
		case order.Families:
			addChildren(threads[i])
		}
	}
	return false
}
