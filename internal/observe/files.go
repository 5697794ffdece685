package observe

import (
	"path"
	"strconv"
	"strings"
)

// Descriptor is an open file, from /proc/PID/fd and fdinfo.
type Descriptor struct {
	FD      int
	Target  string // the link: a path, "pipe:[7]", "socket:[8]", "anon_inode:[eventpoll]"
	Flags   uint32
	MountID int
	Inode   uint64 // 0 on kernels whose fdinfo lacks it, except for pipes and sockets
	Locks   []Lock // those held through it
	Watches []Watch
	// FUSEDevice is the "major:minor" of the mount that a /dev/fuse descriptor serves, where the
	// kernel says so.
	FUSEDevice string
	PIDFD      int // the process that a pidfd stands for
	// EventID is the kernel's number for an eventfd, plus 1. All eventfds have one inode.
	EventID uint64
	Ring    *Ring // of an io_uring
	Faults  int   // of a userfaultfd: those that have not been resolved
	// Slave is the terminal whose master side this is, as "/dev/pts/3".
	Slave string
}

// Watch is a descriptor in an epoll set.
type Watch struct {
	FD     int
	Events uint32
}

const accessMode, readOnly, writeOnly, pathOnly = 3, 0, 1, 0o10000000

// Readable reports whether it was opened for reading.
func (d Descriptor) Readable() bool { return d.Flags&accessMode != writeOnly && d.Flags&pathOnly == 0 }

// Writable reports whether it was opened for writing.
func (d Descriptor) Writable() bool { return d.Flags&accessMode != readOnly }

// IsPipe reports whether it is an unnamed pipe.
func (d Descriptor) IsPipe() bool { return strings.HasPrefix(d.Target, "pipe:[") }

// IsSocket reports whether it is a socket.
func (d Descriptor) IsSocket() bool { return strings.HasPrefix(d.Target, "socket:[") }

// IsAnonymous reports whether it is a file of the kernel's with a name such as "[eventfd]".
func (d Descriptor) IsAnonymous(name string) bool { return d.Target == "anon_inode:"+name }

// IsPath reports whether it was opened by name.
func (d Descriptor) IsPath() bool { return strings.HasPrefix(d.Target, "/") }

// IsFUSEServer reports whether it is the server's end of a FUSE connection.
func (d Descriptor) IsFUSEServer() bool {
	return d.FUSEDevice != "" || strings.HasSuffix(strings.TrimSuffix(d.Target, " (deleted)"), "/dev/fuse")
}

// IsTerminal reports whether it is a terminal, as a program that runs in one has it open.
func (d Descriptor) IsTerminal() bool {
	pseudo := strings.HasPrefix(d.Target, "/dev/pts/") && !d.IsTerminalMaster()
	return pseudo || strings.HasPrefix(d.Target, "/dev/tty") || d.Target == "/dev/console"
}

// IsTerminalMaster reports whether it is the side of a pseudoterminal that sshd, tmux or an emulator has.
func (d Descriptor) IsTerminalMaster() bool {
	return d.Target == "/dev/ptmx" || d.Target == "/dev/pts/ptmx"
}

// Lock is a row of /proc/locks, or a "lock:" line of fdinfo.
type Lock struct {
	Group   int    // a waiter has the number of the lock that it is queued behind
	Waiting bool   // a "->" row
	Class   string // FLOCK, POSIX, OFDLCK, LEASE, DELEG
	Write   bool
	PID     int // who took it, which need not be who has it; -1 for OFDLCK
	Device  string
	Inode   uint64
	// Start and End are inclusive; the end of the file is math.MaxInt64.
	Start, End int64
}

// Mount is a line of mountinfo.
type Mount struct {
	ID                        int
	Device                    string // "major:minor"
	Root, Point, Type, Source string
	Options                   string // of the superblock
}

// IsFUSE reports whether a process serves the filesystem.
func (m Mount) IsFUSE() bool {
	return m.Type == "fuse" || m.Type == "fuseblk" || strings.HasPrefix(m.Type, "fuse.") || strings.HasPrefix(m.Type, "fuseblk.")
}

// IsNFS reports whether the filesystem is an NFS client.
func (m Mount) IsNFS() bool { return m.Type == "nfs" || m.Type == "nfs4" }

// IsRemote reports whether a read from the filesystem waits for another process or host.
func (m Mount) IsRemote() bool {
	switch m.Type {
	case "cifs", "smb3", "ceph", "9p", "virtiofs", "afs", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2", "orangefs", "coda", "vboxsf":
		return true
	}
	return m.IsFUSE() || m.IsNFS()
}

// MountByID returns the mount that a descriptor's MountID names.
func (p *Process) MountByID(id int) (Mount, bool) {
	return p.lastMount(func(m Mount) bool { return m.ID == id })
}

// MountByDevice returns a mount of a device.
func (p *Process) MountByDevice(device string) (Mount, bool) {
	return p.lastMount(func(m Mount) bool { return m.Device == device })
}

// MountByPath returns the mount under which an absolute path lies, without following links.
func (p *Process) MountByPath(path string) (best Mount, found bool) {
	for _, m := range p.Mounts {
		if Under(path, m.Point) && len(m.Point) >= len(best.Point) {
			best, found = m, true
		}
	}
	return best, found
}

func (p *Process) lastMount(match func(Mount) bool) (Mount, bool) {
	for i := len(p.Mounts) - 1; i >= 0; i-- {
		if match(p.Mounts[i]) {
			return p.Mounts[i], true
		}
	}
	return Mount{}, false
}

// SameFile reports whether a file of process p is the one that q has open as d, by device and inode. Where an inode
// is not known it goes by the path within the filesystem, which misses hard links. q is nil if it was not read.
func SameFile(p *Process, file Descriptor, q *Process, d Descriptor) (same, known bool) {
	byInode := file.Inode != 0 && d.Inode != 0
	switch {
	case !d.IsPath(), byInode && file.Inode != d.Inode, !byInode && path.Base(file.Target) != path.Base(d.Target):
		return false, true
	case file.MountID == d.MountID && (byInode || file.Target == d.Target):
		return true, true
	}
	ours, oursKnown := p.MountByID(file.MountID)
	if !oursKnown {
		ours, oursKnown = p.MountByPath(file.Target)
	}
	theirs, theirsKnown := p.MountByID(d.MountID)
	if !theirsKnown && q != nil {
		theirs, theirsKnown = q.MountByID(d.MountID)
	}
	if !oursKnown || !theirsKnown {
		return false, !byInode && file.Target != d.Target
	}
	within := func(m Mount, name string) string { return path.Join(m.Root, strings.TrimPrefix(name, m.Point)) }
	return ours.Device == theirs.Device && (byInode || within(ours, file.Target) == within(theirs, d.Target)), true
}

// Under reports whether path is dir or lies below it.
func Under(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && path != "" && (rest == "" || rest[0] == '/')
}

// Device writes a device number as mountinfo does.
func Device(major, minor uint64) string {
	return strconv.FormatUint(major, 10) + ":" + strconv.FormatUint(minor, 10)
}

// Mapping is a line of /proc/PID/maps.
type Mapping struct {
	Start, End, Offset uint64
	Read, Exec, Shared bool
	Device             string
	Inode              uint64
	Path               string
}

// MappingAt returns the mapping that holds an address, from a list in address order.
func MappingAt(maps []Mapping, addr uint64) (Mapping, bool) {
	low, high := 0, len(maps)
	for low < high {
		if mid := (low + high) / 2; maps[mid].End <= addr {
			low = mid + 1
		} else {
			high = mid
		}
	}
	if low < len(maps) && maps[low].Start <= addr {
		return maps[low], true
	}
	return Mapping{}, false
}
