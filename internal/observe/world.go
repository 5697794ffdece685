package observe

import (
	"maps"
	"slices"
	"time"
)

// Seed is a process, or one thread of it, from which an analysis starts.
type Seed struct{ PID, TID int }

// World is everything that one analysis has to go on.
type World struct {
	Seeds []Seed
	// Collector is the PID of the process that does the reading.
	Collector int `json:",omitzero"`
	// Outputs are the inodes of its standard output and error, where those are pipes or sockets.
	Outputs []uint64 `json:",omitzero"`
	// WholeHost says that the seeds are all the suspects of a host, so that none is found through its parent.
	WholeHost bool `json:",omitzero"`
	// Asked is the inode of the socket by which the seeds were found, if someone waits at its other end.
	Asked uint64 `json:",omitzero"`

	// Leaders gives the process of each TID that was asked for as a PID.
	Leaders map[int]int
	// Gone marks the PIDs that no process had any more when they were asked for.
	Gone map[int]bool

	// Look is the latest look, to which reads are added. Earlier has those before it, oldest first.
	Look
	Earlier []Look `json:",omitzero"`
}

// Look is the processes and the host at about one time. A process that was not read again is as the look before had it.
type Look struct {
	// Processes holds the seeds, and the other processes that were asked for: nil if one could not be pinned.
	Processes map[int]*Process
	Host
	Clock Clock // when it was last added to
	// Cut says that the deadline came during its reads, so that it may show less than the look before.
	Cut bool `json:",omitzero"`
}

// Clock is one moment on the clocks that a timeout can count by.
type Clock struct{ Monotonic, Wall time.Duration }

// Host is what was read of the host. The analyses of one selection share it.
type Host struct {
	Readings  Readings
	Locks     []Lock
	Holdings  *Holdings // the holder search, if it ran
	KernelLog LogCounts

	FUSEChannels []FUSEChannel
	Suspended    []SuspendedDevice
	Inotify      InotifyLimits
}

// NewWorld returns a world with no process in it.
func NewWorld(host Host) *World {
	return &World{Look: Look{Host: host, Processes: map[int]*Process{}}, Leaders: map[int]int{}, Gone: map[int]bool{}}
}

// Process returns a pinned process whose identity has held so far, or nil.
func (l *Look) Process(pid int) *Process {
	if p := l.Processes[pid]; p != nil && !p.Raced {
		return p
	}
	return nil
}

// BeginLook keeps the latest look as it is, so that the host and some processes can be read again.
func (w *World) BeginLook(pids []int) {
	then := w.Look
	then.Processes, then.Readings = maps.Clone(w.Processes), slices.Clone(w.Readings)
	w.Earlier = append(w.Earlier, then)
	for _, pid := range pids {
		live := w.Processes[pid]
		kept := *live
		kept.Readings = slices.Clone(live.Readings)
		for _, look := range w.Earlier {
			if look.Processes[pid] == live {
				look.Processes[pid] = &kept
			}
		}
	}
}
