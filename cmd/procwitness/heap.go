package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/procwitness/procwitness/internal/kernel/headroom"
)

// tuneGC lets the heap grow to 24 MiB before the first garbage collection, which most commands then never pay for.
// Later ones come as usual. In a cgroup that is short of memory they all come sooner.
func tuneGC() {
	const first, usual = 600, 100 // percent of the runtime's smallest heap, 4 MiB
	if os.Getenv("GOGC") == "" {
		free := headroom.Memory()
		debug.SetGCPercent(headroom.GCPercent(free, first))
		runtime.AddCleanup(new(*int), func(later int) { debug.SetGCPercent(later) }, headroom.GCPercent(free, usual))
	}
}
