package surfaces

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// leasesHoldFor is how long one reading of the leases serves: each holds up the host's locking.
	leasesHoldFor = 50 * time.Millisecond
	leasesLimit   = 32 << 20
)

// leases are the write leases of the host. Any open of such a file breaks its lease, even one that does
// not wait, and sends the holder SIGIO, which by default ends it.
type leases struct {
	held   []observe.Lock
	err    error
	readAt time.Time
}

// hostLeases is what a helper last read.
var hostLeases leases

// refuseLeased returns why a file must not be opened now, if it must not.
func (f *moduleFiles) refuseLeased(step helper.Step, st *unix.Statx_t) error {
	l := &hostLeases
	if time.Since(l.readAt) > leasesHoldFor && l.err == nil {
		reading := helper.Step{Surface: step.Surface, Path: locksPath}
		if l.err = f.ruledOut(reading); l.err == nil {
			f.announce(reading)
			l.held, l.err = readLeases(func() { f.begin(reading) })
			f.announce(step)
		}
		l.readAt = time.Now()
	}
	if l.err != nil {
		return fmt.Errorf("%s was not opened, as it may have a lease: %w", step.Path, l.err)
	}
	// Overlayfs and btrfs give a file another device in each place, always an anonymous one.
	device := observe.Device(uint64(st.Dev_major), uint64(st.Dev_minor))
	if slices.ContainsFunc(l.held, func(lease observe.Lock) bool {
		return lease.Inode == st.Ino && (lease.Device == device || st.Dev_major == 0 || strings.HasPrefix(lease.Device, "0:"))
	}) {
		return observe.Fail(evidence.StatusUnsupported, "write_lease", step.Path+" was not opened, as that would break a write lease on it")
	}
	return nil
}

func readLeases(progress func()) (held []observe.Lock, err error) {
	data, err := procfile.Root.ReadWatched(locksPath, nil, leasesLimit, progress)
	if errors.Is(err, unix.ENOENT) { // a kernel without locks has no leases
		return nil, nil
	}
	return leasesIn(data), err
}

func leasesIn(data []byte) (held []observe.Lock) {
	for line := range strings.Lines(string(data)) {
		// A lease that is being broken shows the type that it is to get, and not the one that it has.
		isLease := strings.Contains(line, " LEASE ") || strings.Contains(line, " DELEG ")
		if lock, err := parseLock(line); isLease && err == nil && !lock.Waiting && (lock.Write || strings.Contains(line, "BREAKING")) {
			held = append(held, lock)
		}
	}
	return held
}
