package surfaces

import (
	"errors"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// parseFDInfo parses /proc/PID/fdinfo/FD (fs/proc/fd.c) into d. Each kind of file adds lines of its
// own, some of which reuse a key, so the first line with a key counts.
func parseFDInfo(data []byte, d *observe.Descriptor) error {
	var (
		n                   numbers
		hasFlags, hasCounts bool
		ring                observe.Ring
	)
	for line := range strings.Lines(string(data)) {
		line, whole := strings.CutSuffix(line, "\n")
		key, value, _ := strings.Cut(line, ":")
		if value = strings.TrimSpace(value); !whole {
			break
		}
		switch {
		case key == "flags" && !hasFlags:
			d.Flags, hasFlags = uint32(n.uint(value, 8)), true
		case key == "mnt_id" && d.MountID == 0:
			d.MountID = n.int(value)
		case key == "ino" && d.Inode == 0:
			d.Inode = n.uint(value, 10)
		case key == "Pid" && strings.Contains(d.Target, "pidfd"):
			d.PIDFD = n.int(value)
		case key == "fuse_connection":
			const minorBits = 20 // of the kernel's own dev_t
			device := n.uint(value, 10)
			d.FUSEDevice = observe.Device(device>>minorBits, device&(1<<minorBits-1))
		case key == "eventfd-id":
			d.EventID = n.uint(value, 10) + 1
		case key == "total" && d.IsAnonymous("[userfaultfd]"):
			d.Faults = n.int(value)
		case key == "CachedSqHead":
			ring.Submitted, hasCounts = uint32(n.uint(value, 10)), true
		case key == "CachedCqTail":
			ring.Completed = uint32(n.uint(value, 10))
		case key == "PollList" && hasCounts: // without the ring's lock, the kernel leaves the list out
			d.Ring = &ring
		case strings.HasPrefix(key, "  op="): // "  op=22, task_works=0"
			opcode, _, _ := strings.Cut(strings.TrimPrefix(key, "  op="), ",")
			ring.Polling = append(ring.Polling, n.int(opcode))
		case key == "tty-index":
			d.Slave = "/dev/pts/" + strconv.Itoa(n.int(value))
		case key == "lock":
			lock, err := parseLock(value)
			if err != nil {
				return err
			}
			d.Locks = append(d.Locks, lock)
		case key == "tfd":
			fields := strings.Fields(value) // "5 events: 19 data: 0 ..."
			if len(fields) < 3 {
				return errors.New("an epoll line is too short")
			}
			d.Watches = append(d.Watches, observe.Watch{FD: n.int(fields[0]), Events: uint32(n.uint(fields[2], 16))})
		}
	}
	if n.err == nil && !hasFlags {
		return errors.New("fdinfo has no flags")
	}
	return n.err
}
