package surfaces

import (
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/native/loader"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

const (
	// leasesHoldFor is how long one reading of the leases serves: each holds up the host's locking.
	leasesHoldFor = 50 * time.Millisecond
	leasesLimit   = 32 << 20
	reasonLease   = "write_lease"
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

// origin says who mapped a file, which tells whether it can have a write lease.
//
// The kernel grants one only to a file's sole opener (check_conflicting_open in fs/locks.c), and a mapping keeps its
// file open. So a lease on a mapped file was taken through the very descriptor that was mapped. /proc/locks cannot rule
// that out: it lacks the leases of other PID namespaces, and those taken since it was read.
type origin uint8

const (
	executable origin = iota // the kernel opened it, and nobody has a descriptor
	byRuntime                // the dynamic loader or a known runtime, which takes no lease
	byProgram                // anyone else: it is read from memory
	notMapped                // a debug file
)

func leaseError(path string) error {
	return observe.Fail(evidence.StatusUnsupported, reasonLease, redact.Path(path)+" was not opened, as that could break a lease on it")
}

// loadedObjects returns the files that the dynamic loader has mapped. exe is a mapping of the executable's code.
func (f *moduleFiles) loadedObjects(exe unwind.Mapping) map[moduleKey]bool {
	if f.memory == nil {
		return nil
	}
	key := moduleKey{exe.Device, exe.Inode}
	image, loaded := f.image(key), map[moduleKey]bool{}
	headers, size := io.ReaderAt(image), image.size
	if file := f.mapped[key].file; file != nil { // its first page may have been evicted
		headers, size = file, file.size
	}
	elf, err := elffile.Open(headers, size)
	if err != nil {
		return nil
	}
	bias, _ := elf.Bias(exe.Start, exe.Offset)
	maps := make([]observe.Mapping, len(f.request.Maps))
	for i, m := range f.request.Maps {
		maps[i] = observe.Mapping{Start: m.Start, End: m.End, Path: m.Path, Device: m.Device, Inode: m.Inode}
	}
	for _, addr := range loader.Objects(&memory.Cache{Source: image.memory, Maps: maps, Budget: math.MaxInt64}, elf, bias) {
		if m, ok := observe.MappingAt(maps, addr); ok {
			loaded[moduleKey{m.Device, m.Inode}] = true
		}
	}
	return loaded
}

// mayBeLeased looks for the leases that a file's origin does not rule out: on a debug file, on overlayfs, where a
// mapping keeps only the file of the layer open, and NFS delegations.
func (f *moduleFiles) mayBeLeased(step helper.Step, from origin, st *unix.Statx_t) bool {
	// Overlayfs and btrfs give a file another device in each place, always an anonymous one.
	device := observe.Device(uint64(st.Dev_major), uint64(st.Dev_minor))
	mapped := func(m unwind.Mapping) bool { return m.Inode == st.Ino }
	switch {
	case device == sharedMemoryDevice():
		return false
	case from == byRuntime && st.Dev_major != 0 && !canServeNFS():
		return false
	case (from == notMapped || st.Dev_major == 0) && slices.Contains(f.request.OpenInodes, st.Ino),
		from == notMapped && slices.ContainsFunc(f.request.Maps, mapped):
		return true // the target could take one at any moment
	}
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
	return l.err != nil || slices.ContainsFunc(l.held, func(lease observe.Lock) bool {
		return lease.Inode == st.Ino && (lease.Device == device || st.Dev_major == 0 || strings.HasPrefix(lease.Device, "0:"))
	})
}

// canServeNFS reports whether the kernel has its NFS server loaded, in whatever namespace that may run. It can grant a
// write delegation on a file that is open for reading here.
var canServeNFS = sync.OnceValue(func() bool {
	return procfile.Root.Has("/proc/fs/nfs/exports") || !procfile.Root.Has("/proc/fs/nfsd") // the second is always there, unless hidden
})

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
