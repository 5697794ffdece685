package observe

import "time"

// Seed is a process, or one thread of it, from which an analysis starts.
type Seed struct{ PID, TID int }

// World is everything that one analysis has to go on.
type World struct {
	Seeds []Seed
	// Sifting says that the seeds are only suspects, of which most will turn out to be of no interest.
	Sifting bool
	// Large marks, while sifting, the processes that are too costly to read for one that merely listens to them. If one
	// of them is stuck it is a suspect itself.
	Large map[int]bool `json:",omitzero"`
	// Asked is the inode of the socket by which the seeds were found, if someone waits at its other end.
	Asked uint64 `json:",omitzero"`
	// Processes holds the seeds, and the other processes that were asked for: nil if one could not be pinned.
	Processes map[int]*Process
	Host

	// Leaders gives the process of each TID that was asked for as a PID.
	Leaders map[int]int
	// Gone marks the PIDs that no process had any more when they were asked for.
	Gone map[int]bool

	// Earlier is the world as it was before what the Confirmed processes hold was read anew, to check a
	// suspected cycle or a lock that may be changing hands. Rereads counts how often that was done.
	Earlier   *World
	Confirmed []int
	Rereads   int

	// Patience is how long the collection can still afford to wait for something to happen.
	Patience time.Duration
	Clock    Clock // when it was last added to
}

// Clock is one moment on the clocks that a timeout can count by.
type Clock struct{ Monotonic, Wall time.Duration }

// Host is what was read of the host. The analyses of one selection share it.
type Host struct {
	Readings  Readings
	Locks     []Lock
	Holdings  *Holdings // the holder search, if it ran
	KernelLog LogCensus

	FUSEChannels []FUSEChannel
	Suspended    []SuspendedDevice
}

// NewWorld returns a world with no process in it.
func NewWorld(host Host) *World {
	return &World{Host: host, Processes: map[int]*Process{}, Leaders: map[int]int{}, Gone: map[int]bool{}}
}

// Process returns a pinned process whose identity has held so far, or nil.
func (w *World) Process(pid int) *Process {
	if p := w.Processes[pid]; p != nil && !p.Raced {
		return p
	}
	return nil
}
