package observe

import "slices"

// Holding is the descriptors of one process through which it can keep another waiting.
type Holding struct {
	PID, PPID   int
	StartTicks  uint64
	Name        string
	Terminal    string // its controlling terminal
	Descriptors []Descriptor
}

// Holdings is the result of the search of the host's descriptors. A nil one has found nothing.
type Holdings struct {
	Processes []Holding // in order of PID
	byKey     map[FileKey][]Opening
}

// Opening is a descriptor that the search found.
type Opening struct {
	By *Holding
	*Descriptor
}

// FileKey is what descriptors that may stand for the same thing have in common.
type FileKey struct {
	Inode uint64
	Class string // where an inode would tell nothing
}

// Each /dev has its own inodes for these.
var (
	FUSEServers = FileKey{Class: "fuse"}
	Terminals   = FileKey{Class: "terminal"}
)

// UserFaults is the key of every userfaultfd, as a thread that faults has no descriptor to go by.
var UserFaults = FileKey{Class: "userfaultfd"}

// Key returns the key under which the search files a descriptor.
func (d Descriptor) Key() FileKey {
	switch {
	case d.IsFUSEServer():
		return FUSEServers
	case d.IsTerminal() || d.IsTerminalMaster():
		return Terminals
	case d.IsAnonymous("[userfaultfd]"):
		return UserFaults
	case d.EventID != 0:
		return FileKey{Inode: d.EventID, Class: "eventfd"}
	case len(d.Locks) > 0: // older kernels give the inode only there
		return FileKey{Inode: d.Locks[0].Inode}
	}
	return FileKey{Inode: d.Inode}
}

// All returns every process that was found.
func (h *Holdings) All() []Holding {
	if h == nil {
		return nil
	}
	return h.Processes
}

// Of returns the descriptors that have a key, in order of PID. The index is built at the first call, so that
// ten thousand waits do not each walk the whole host.
func (h *Holdings) Of(key FileKey) []Opening {
	if h == nil {
		return nil
	}
	if h.byKey == nil {
		h.byKey = map[FileKey][]Opening{}
		for i := range h.Processes {
			holding := &h.Processes[i]
			for j := range holding.Descriptors {
				d := &holding.Descriptors[j]
				h.byKey[d.Key()] = append(h.byKey[d.Key()], Opening{holding, d})
			}
		}
	}
	return h.byKey[key]
}

// Find returns what was found in a process, or nil.
func (h *Holdings) Find(pid int) *Holding {
	i, found := slices.BinarySearchFunc(h.All(), pid, func(one Holding, pid int) int { return one.PID - pid })
	if !found {
		return nil
	}
	return &h.Processes[i]
}

// With returns a copy in which some processes have other descriptors.
func (h *Holdings) With(descriptors map[int][]Descriptor) *Holdings {
	if h == nil {
		return nil
	}
	changed := &Holdings{Processes: slices.Clone(h.Processes)}
	for pid, now := range descriptors {
		if holding := changed.Find(pid); holding != nil {
			holding.Descriptors = now
		}
	}
	return changed
}
