package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// ErrNoProcess says that a PID names no process.
var ErrNoProcess = errors.New("no such process")

// ThreadError is the ErrNoProcess of a number that names a thread.
type ThreadError struct{ TID, PID int }

func (e *ThreadError) Error() string {
	return fmt.Sprintf("%d is a thread of process %d; use 'collect %[2]d', or 'collect %[2]d --tid %[1]d' for that thread alone", e.TID, e.PID)
}

func (e *ThreadError) Unwrap() error { return ErrNoProcess }

// Pin holds one process, whatever happens to its PID.
type Pin struct {
	// Process starts with the identity and its readings; the surfaces fill in the rest.
	Process *observe.Process
	// Dir is /proc/PID, which every read of the process is relative to.
	Dir *os.File
	// AddressSpace, if set, is an open pagemap file of the process. It tells of an exec that leaves
	// stat as it was, as one of the same program without address randomisation does.
	AddressSpace *os.File

	lane   *Lane
	limit  time.Duration
	bootID string
	pidfd  *os.File // nil before Linux 5.3
	stat   procfile.Stat
}

// Pin holds a process and reads its identity, each file within limit.
//
// The error is ErrNoProcess if there is none. Otherwise a failure to read stat or status comes with
// a pin, whose readings say what went wrong. The caller closes any pin that it gets.
func (l *Lane) Pin(ctx context.Context, host Host, pid int, limit time.Duration) (*Pin, error) {
	p := &Pin{
		Process: &observe.Process{Identity: observe.Identity{PID: pid}},
		lane:    l, limit: limit, bootID: host.Subject.BootID,
	}
	err := p.hold()
	if err != nil {
		p.Process.Readings.Put(observe.Reading{ID: observe.Stat, Source: p.path("stat"), Outcome: observe.OutcomeOf(err)})
	} else {
		err = p.readEssentials(ctx)
	}
	if procfile.Gone(err) {
		err = fmt.Errorf("PID %d: %w", pid, ErrNoProcess)
	}
	if errors.Is(err, ErrNoProcess) {
		p.Close()
		return nil, err
	}
	if err == nil {
		p.readNamespaces(ctx)
		p.readCgroups(ctx)
		p.nameByProgram(ctx)
	}
	return p, err
}

// Close lets go of the process.
func (p *Pin) Close() {
	for _, f := range []*os.File{p.Dir, p.AddressSpace, p.pidfd} {
		if f != nil {
			_ = f.Close()
		}
	}
}

// Subject returns the process as a bundle names it.
func (p *Pin) Subject(host Host) evidence.Subject {
	subject := host.Subject
	subject.Kind, subject.PID = evidence.SubjectProcess, p.Process.PID
	subject.StartTicks, subject.UID = new(p.Process.StartTicks), new(p.Process.UID)
	return subject
}

func (p *Pin) path(name string) string { return "/proc/" + strconv.Itoa(p.Process.PID) + "/" + name }

// hold opens the directory. The look-up takes no lock of the target's.
func (p *Pin) hold() error {
	pid, native := p.Process.PID, procfile.Native()
	dir, err := procfile.Root.Open(p.path(""))
	// With hidepid, another user's process is ENOENT in /proc and still known to system calls. So is one
	// that started just after the open, but not time after time.
	const maxTries = 32
	for try := 1; procfile.Gone(err) && native && exists(pid); try++ {
		if try == maxTries {
			return errHidden()
		}
		dir, err = procfile.Root.Open(p.path(""))
	}
	if err != nil {
		return err
	}
	p.Dir = os.NewFile(uintptr(dir), p.path(""))
	if native {
		// Should the PID change hands between the two opens, every read through Dir fails.
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			p.pidfd = os.NewFile(uintptr(fd), "pidfd")
		}
	}
	return nil
}

func exists(pid int) bool {
	_, err := unix.Getpgid(pid)
	return !errors.Is(err, unix.ESRCH)
}

func errHidden() error {
	return observe.Fail(evidence.StatusPermissionDenied, "hidden", "the process exists, and /proc hides it from this user (hidepid)")
}

// withFD runs use on a file's descriptor, which stays open until use returns even if the file is
// closed meanwhile: an abandoned read must not land on a recycled number.
func withFD[T any](f *os.File, use func(fd int) (T, error)) (value T, err error) {
	conn, err := f.SyscallConn()
	if err != nil {
		return value, err
	}
	if closed := conn.Control(func(fd uintptr) { value, err = use(int(fd)) }); closed != nil {
		return value, closed
	}
	return value, err
}

// inDir runs a direct read in the process's directory.
func inDir[T any](ctx context.Context, p *Pin, read func(procfile.Dir) (T, error)) (T, error) {
	dir := p.Dir
	return direct(ctx, p.lane, p.Process.PID, p.limit, func() (T, error) {
		return withFD(dir, func(fd int) (T, error) { return read(procfile.Dir(fd)) })
	})
}

// readFile reads and parses one identity file, and records the reading.
func readFile[T any](ctx context.Context, p *Pin, id, name string, parse func([]byte) (T, error)) (value T, err error) {
	started, leaderless := time.Now(), p.Process.Leaderless
	data, err := inDir(ctx, p, func(dir procfile.Dir) ([]byte, error) {
		if id == observe.Cgroup {
			return procfile.ReadCgroups(dir, leaderless, nil)
		}
		return dir.Read(name, nil, procfile.StatusLimit)
	})
	if err == nil {
		value, err = parse(data)
	} else {
		data = nil
	}
	p.Process.Readings.Put(observe.Reading{
		ID: id, Source: p.path(name), Outcome: observe.OutcomeOf(err), Duration: time.Since(started), Artifact: data,
	})
	return value, err
}

func (p *Pin) readEssentials(ctx context.Context) error {
	process := p.Process
	status, err := readFile(ctx, p, observe.Status, "status", procfile.ParseStatus)
	switch {
	case err != nil:
		return err
	case status.TGID == 0: // it was reaped in mid-read
		return unix.ESRCH
	case status.TGID != process.PID:
		return &ThreadError{process.PID, status.TGID}
	}
	process.Name, process.UID, process.PPID = status.Name, status.UID, status.PPID
	process.NSPIDs, process.CoreDumping = status.NSPIDs, status.CoreDumping
	process.Killed = status.Killed
	process.CatchesAlarm = status.Caught&(1<<(unix.SIGALRM-1)) != 0
	const crashes = 1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGILL-1) | 1<<(unix.SIGFPE-1) | 1<<(unix.SIGABRT-1)
	const ofLibc = 7 << 31 // the first real-time signals
	process.NoHandlers = status.Caught&^(crashes|ofLibc) == 0
	process.DiscardsTerm = len(status.NSPIDs) > 0 && status.NSPIDs[len(status.NSPIDs)-1] == 1 && (status.Caught|status.Blocked)&(1<<(unix.SIGTERM-1)) == 0
	if p.stat, err = readFile(ctx, p, observe.Stat, "stat", procfile.ParseStat); err != nil {
		return err
	}
	process.StartTicks, process.ThreadCount = p.stat.StartTicks, p.stat.Threads
	process.Terminal, process.Background = p.stat.Terminal, p.stat.Terminal != "" && p.stat.Group != p.stat.Foreground
	process.Kernel = p.stat.Flags&procfile.FlagKernel != 0
	process.Zombie = exited(p.stat)
	process.Leaderless = p.stat.State == 'Z' && !process.Zombie
	return nil
}

func exited(stat procfile.Stat) bool {
	return stat.State == 'X' || stat.State == 'Z' && stat.Threads <= 1
}

// nameByProgram replaces a name that is only a thread's. The link waits on the same lock as those of the namespaces.
func (p *Pin) nameByProgram(ctx context.Context) {
	if procfile.NamesOnlyAThread(p.Process.Name) && p.Process.Namespaces != nil {
		if name, err := inDir(ctx, p, procfile.Dir.ProgramName); err == nil {
			p.Process.Name = name
		}
	}
}

func (p *Pin) readNamespaces(ctx context.Context) {
	started, leaderless := time.Now(), p.Process.Leaderless
	links, err := inDir(ctx, p, func(dir procfile.Dir) (map[string]string, error) {
		prefix := "ns/"
		if leaderless { // a zombie has left its namespaces
			if tid, err := liveThread(dir); err == nil {
				prefix = "task/" + strconv.Itoa(tid) + "/ns/"
			}
		}
		links := map[string]string{}
		for _, name := range []string{"cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"} {
			link, err := dir.Link(prefix + name)
			if err == nil {
				links[name] = link
			} else if !errors.Is(err, unix.ENOENT) { // not in this kernel, or left at exit
				return nil, err
			}
		}
		return links, nil
	})
	reading := observe.Reading{ID: observe.Namespaces, Source: p.path("ns/*"), Outcome: observe.OutcomeOf(err), Duration: time.Since(started)}
	if err == nil {
		reading.Artifact = []byte(strings.Join(slices.Sorted(maps.Values(links)), "\n") + "\n")
		observe.SetFacts(&reading, links)
	}
	p.Process.Namespaces = links
	p.Process.Readings.Put(reading)
}

func (p *Pin) readCgroups(ctx context.Context) {
	p.Process.Cgroups, _ = readFile(ctx, p, observe.Cgroup, "cgroup", procfile.ParseHostCgroups) // the reading has the error
	// The file is empty until a cgroup filesystem has been mounted.
	if reading := p.Process.Readings.Find(observe.Cgroup); reading.IsOK() && len(reading.Artifact) == 0 {
		reading.Outcome = observe.Empty("no_cgroup_mounted")
	}
}

// liveThread returns the first thread that has not exited.
func liveThread(dir procfile.Dir) (int, error) {
	const enough = 64
	tids, err := dir.Numbers("task", enough)
	if err != nil && !errors.Is(err, procfile.ErrTooLong) {
		return 0, err
	}
	for _, tid := range tids {
		data, _ := dir.Read("task/"+strconv.Itoa(tid)+"/status", nil, procfile.StatusLimit)
		if status, err := procfile.ParseStatus(data); err == nil && status.State != 'Z' && status.State != 'X' {
			return tid, nil
		}
	}
	return 0, unix.ESRCH
}

// OpenLive returns a directory through which the memory, descriptors and mounts of a process whose
// first thread has exited can be read. It is /proc/TID, as task/TID has no map_files.
func (p *Pin) OpenLive(ctx context.Context) (*os.File, error) {
	return inDir(ctx, p, func(dir procfile.Dir) (*os.File, error) {
		tid, err := liveThread(dir)
		if err != nil {
			return nil, err
		}
		name := strconv.Itoa(tid)
		live, err := procfile.Root.Open("/proc/" + name)
		if err != nil {
			return nil, err
		}
		if !dir.Has("task/" + name) { // the TID went to a stranger
			live.Close()
			return nil, unix.ESRCH
		}
		return os.NewFile(uintptr(live), "/proc/"+name), nil
	})
}
