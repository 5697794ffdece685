package observe

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// KernelWait is what the kernel's own structs say a thread sleeps on. It holds no address.
type KernelWait struct {
	Lock *KernelLock

	Request *FUSERequest
	Page    *KernelFile // the file of the page that it is queued on
	// Faults are the files of the page faults on its stack. One may be left over from an earlier fault.
	Faults []KernelFile
	// Path is what it is looking up, as the program gave it, and PathOn the device that it has come to.
	Path, PathOn string
}

// Guards says what a kernel lock is for. It is empty if that is not known.
type Guards string

// What a lock can guard.
const (
	GuardsFile         Guards = "file"
	GuardsFolder       Guards = "folder"
	GuardsPages        Guards = "pages"
	GuardsPosition     Guards = "file_position"
	GuardsPipe         Guards = "pipe"
	GuardsAddressSpace Guards = "address_space"
	GuardsExec         Guards = "exec"
	GuardsRenames      Guards = "renames"
	GuardsMount        Guards = "mount"
	GuardsGlobal       Guards = "global" // there is one for the whole host
)

// KernelLock is a mutex or a rwsem that threads are queued on.
type KernelLock struct {
	Guards   Guards
	File     KernelFile
	Process  int    // whose address space or exec it guards
	Variable string // the kernel's name for a global lock

	// Owner has the lock, and is zero if it cannot be seen. If there are Readers it is only one that had it once.
	Owner      Seed
	Readers    int
	Candidates []Seed // threads that may be among the readers

	Waiters int // in all processes
	Next    int // the TID of the first of them
}

// KernelFile is a file as its filesystem knows it. A block device has only its number.
type KernelFile struct {
	Device string
	Inode  uint64
	Path   string // from the root of the filesystem; empty if it is in no folder
}

// FUSERequest is a request that has not been answered.
type FUSERequest struct {
	Device string // of the mount
	Opcode int
	ID     uint64
	Taken  bool // the server has read it
}

// FUSEChannel is a descriptor of /dev/fuse.
type FUSEChannel struct {
	PID, FD int
	Device  string   // empty if it serves no mount yet
	Taken   []uint64 // the requests that were read from it, and not answered
}

// SuspendedDevice is a device-mapper device that holds back all I/O.
type SuspendedDevice struct {
	Name string
	// Stalls has the numbers and the paths of the device, and of those that are built on it.
	Stalls []string
}

// PathOf returns where a process sees a file, and on which mount. The path is empty if it does not see it.
func (p *Process) PathOf(file KernelFile) (where string, on Mount) {
	for _, m := range p.Mounts {
		if m.Device == file.Device && Under(file.Path, m.Root) && (where == "" || len(m.Root) < len(on.Root)) {
			where, on = path.Join(m.Point, strings.TrimPrefix(file.Path, m.Root)), m
		}
	}
	return where, on
}

// NameOf returns the path of a file, or failing that whatever is known of it.
func (p *Process) NameOf(file KernelFile) string {
	mapped := slices.IndexFunc(p.Maps, func(m Mapping) bool { return m.Inode != 0 && m.Inode == file.Inode && m.Device == file.Device })
	switch where, _ := p.PathOf(file); {
	case where != "":
		return where
	case mapped >= 0: // the folders of NFS do not lead to the root of their filesystem
		return p.Maps[mapped].Path
	case file.Path != "":
		return file.Path + " of device " + file.Device
	case file.Inode != 0:
		return fmt.Sprintf("inode %d of device %s", file.Inode, file.Device)
	case file.Device != "":
		return "device " + file.Device
	}
	return ""
}

// Devices returns those that the wait names.
func (w KernelWait) Devices() []string {
	devices := []string{w.PathOn}
	if w.Lock != nil {
		devices = append(devices, w.Lock.File.Device)
	}
	if w.Page != nil {
		devices = append(devices, w.Page.Device)
	}
	for _, file := range w.Faults {
		devices = append(devices, file.Device)
	}
	return devices
}
