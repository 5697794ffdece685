package observe

// Controller is the controller of a cgroup that sets a limit.
type Controller string

// The controllers.
const (
	MemoryController Controller = "memory"
	PIDsController   Controller = "pids"
	IOController     Controller = "io"
)

// Limit is a limit that a cgroup sets for a process.
type Limit struct {
	Controller   Controller
	Cgroup, File string
	// Max and Used are bytes of memory, or tasks.
	Max, Used uint64
	// Hits counts the times that memory ran into the limit, and Refaults the pages that had to be read again.
	Hits, Refaults uint64
	// Device and Rates are the two parts of a limit on I/O.
	Device, Rates string
	// Filler is the process that takes most of a limit on tasks, once that is reached.
	Filler Filler
}

// Reached reports whether all but a tenth of a limit on memory or tasks is in use.
func (l Limit) Reached() bool { return l.Max > 0 && l.Used >= l.Max-l.Max/10 }

// Filler is a process, with the tasks that it accounts for.
type Filler struct {
	PID                        int
	Name                       string
	Threads, Children, Zombies int
}

// InotifyLimits are the sysctls fs.inotify.max_user_instances and max_user_watches.
type InotifyLimits struct{ Instances, Watches string }
