package main

import (
	"runtime"

	"github.com/procwitness/procwitness/cmd/procwitness/early"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
)

// saveThreads keeps the number of threads down in a cgroup that has little room, as Go's runtime crashes if it cannot
// start one. It reports whether the threads that catch signals can be afforded. Without them a signal ends the
// command at once, and its helpers with it.
func saveThreads() (catchSignals bool) {
	const enough = 12
	if headroom.Tight() {
		runtime.GOMAXPROCS(1)
	} else {
		early.UseAllCPUs()
	}
	return headroom.PIDs() >= enough
}
