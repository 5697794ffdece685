// Package headroom says how much memory, and how many tasks, are left under the limits of this process's cgroups.
//
// Run by docker exec or kubectl exec, procwitness shares those limits with its target. Reaching one would call the OOM
// killer, which may end the whole cgroup, or make the target's next fork fail. It imports only procfile.
package headroom

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

// Unlimited is the headroom where no limit is set.
const Unlimited = math.MaxInt64

const tightMemory, tightPIDs = 96 << 20, 64

// own are the limits that were set when it was first called. Their values are read anew each time.
var own = sync.OnceValue(func() limits {
	const patience = 250 * time.Millisecond
	membership := make(chan []byte, 1)
	go func() { // this can wait on the cgroup mutex
		data, _ := procfile.Root.Read("/proc/self/cgroup", nil, procfile.StatusLimit)
		membership <- data
	}()
	select {
	case data := <-membership:
		return findLimits("/sys/fs/cgroup", data)
	case <-time.After(patience): // in a container, these are the container's
		return findLimits("/sys/fs/cgroup", []byte("0::/\n1:memory:/\n2:pids:/\n"))
	}
})

// Memory returns the bytes that can be taken before a limit is reached.
func Memory() int64 { return leastFree(own().memory, Unlimited) }

// PIDs returns how many threads or processes can be started before a limit is reached.
func PIDs() int64 { return leastFree(own().pids, 0) }

// Tight reports whether there is room for only one helper at a time.
func Tight() bool { return !Has(tightMemory) || PIDs() < tightPIDs }

// Has reports whether so many bytes are free. It is cheaper than Memory where they are.
func Has(bytes int64) bool { return leastFree(own().memory, bytes) >= bytes }

// Share returns most, or one of so many parts of the free memory if that is less.
func Share(most, parts int) int { return int(min(int64(most), Memory()/int64(parts))) }

// Threads returns how many threads of a target there is room to read, up to most. Each takes about 8 KiB, and where
// memory is short the greater part is left for the other reads.
func Threads(most int) int {
	const forTheRest = 2 << 20
	if Has(tightMemory) {
		return Share(most<<13, 1) >> 13
	}
	return int(min(max((Memory()-forTheRest)/(24<<10), 1), int64(most)))
}

// allocatedAtRelease is the sum of all allocations when MakeRoom last collected garbage.
var allocatedAtRelease atomic.Int64

// MakeRoom is Has, but gives this process's garbage back to the kernel before it says no.
func MakeRoom(bytes int64) bool {
	const worthReleasing = 128 << 10
	if Has(bytes) {
		return true
	}
	allocated := metric("/gc/heap/allocs:bytes")
	if allocated-allocatedAtRelease.Load() < worthReleasing {
		return false
	}
	allocatedAtRelease.Store(allocated)
	debug.FreeOSMemory()
	return Has(bytes)
}

// LiveHeap returns the bytes that the last garbage collection found in use.
func LiveHeap() int64 { return metric("/gc/heap/live:bytes") }

func metric(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// GCPercent returns the GOGC for a process that may take so many bytes. A heap is not collected below 4 MiB at 100.
func GCPercent(bytes int64, most int) int {
	const least, bytesForEachPercent = 15, 512 << 10
	return int(min(max(bytes/bytesForEachPercent, least), int64(most)))
}
