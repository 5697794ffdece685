// Package budget bounds the helpers, live and leaked, of every procwitness process on a host.
//
// The count is kept by the kernel: a helper inherits a locked slot file, and the lock lasts exactly
// as long as any of its threads. Files only describe what the locks count. The package imports only
// evidence, observe and procfile.
package budget

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const dirName = "budget"

// placeVariable names a runtime directory that holds the budget in place of the program's own. A daemon in a
// container shares the host's budget that way, and keeps its socket and its other files to itself.
const placeVariable = "PROCWITNESS_BUDGET_DIR"

// Budget is one program's handle on a runtime directory. It is safe for concurrent use.
type Budget struct {
	place string // the runtime directory
	dir   procfile.Dir
	size  int
	// confirmed has, by slot, the PID of each helper that is known to have outlasted its grace.
	confirmed sync.Map
}

// Open prepares the budget of a runtime directory. With an empty name it takes the first usable of
// the default places. PROCWITNESS_BUDGET_DIR overrides both.
func Open(runtimeDir string, size int) (*Budget, error) {
	if shared := os.Getenv(placeVariable); shared != "" {
		if !filepath.IsAbs(shared) {
			return nil, fmt.Errorf("%s is %q, which is not an absolute path", placeVariable, shared)
		}
		dir, err := openPrivate(shared)
		if err != nil {
			return nil, fmt.Errorf("%s=%s: %w", placeVariable, shared, err)
		}
		return &Budget{place: shared, dir: dir, size: size}, nil
	}
	places := []string{runtimeDir}
	if runtimeDir == "" {
		places = defaultPlaces()
	}
	var first error
	for _, place := range places {
		dir, err := openPrivate(place)
		if err == nil {
			return &Budget{place: place, dir: dir, size: size}, nil
		}
		if first == nil {
			first = fmt.Errorf("runtime directory %s: %w; choose another with --runtime-dir", place, err)
		}
	}
	return nil, first
}

// follow moves the handle to a new directory if its own was deleted or replaced. The descriptor keeps its
// number, so those who use it meanwhile need no lock.
func (b *Budget) follow() error {
	var held, named unix.Stat_t
	if unix.Fstat(int(b.dir), &held) == nil && unix.Lstat(filepath.Join(b.place, dirName), &named) == nil &&
		held.Dev == named.Dev && held.Ino == named.Ino {
		return nil
	}
	dir, err := openPrivate(b.place)
	if err != nil {
		return fmt.Errorf("runtime directory %s: %w", b.place, err)
	}
	defer dir.Close()
	return unix.Dup3(int(dir), int(b.dir), unix.O_CLOEXEC)
}

// DefaultDir returns the first of the default places.
func DefaultDir() string { return defaultPlaces()[0] }

// Close releases the handle. Slots outlive it.
func (b *Budget) Close() { b.dir.Close() }

// defaultPlaces prefers memory to disk: leaks end at reboot, and the disk may be what is stuck.
func defaultPlaces() []string {
	var places []string
	if os.Geteuid() == 0 {
		places = append(places, "/run/procwitness")
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		places = append(places, filepath.Join(dir, "procwitness"))
	}
	name := "procwitness-" + strconv.Itoa(os.Geteuid())
	return append(places, filepath.Join("/dev/shm", name), filepath.Join(os.TempDir(), name))
}

// openPrivate holds the budget's subdirectory. Whoever could write there could forge leaks, or make
// root truncate a file of their choice.
func openPrivate(runtimeDir string) (procfile.Dir, error) {
	if _, err := os.Stat(runtimeDir); err != nil {
		// The daemon's socket may come to be here, and its group must get through whatever the umask.
		if err := os.MkdirAll(runtimeDir, 0o755); err != nil {
			return 0, err
		}
		if err := os.Chmod(runtimeDir, 0o755); err != nil {
			return 0, err
		}
	}
	path := filepath.Join(runtimeDir, dirName)
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return 0, err
	}
	fd, err := procfile.Root.OpenFD(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return 0, err
	}
	var st unix.Stat_t
	switch err = unix.Fstat(fd, &st); {
	case err != nil:
	case int(st.Uid) != os.Geteuid():
		err = fmt.Errorf("%s belongs to UID %d", path, st.Uid)
	case st.Mode&0o077 != 0:
		err = fmt.Errorf("%s has mode %04o, not 0700", path, st.Mode&0o7777)
	default:
		err = unix.Faccessat(fd, ".", unix.W_OK, 0) // a read-only mount
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, err
	}
	return procfile.Dir(fd), nil
}

// tryLock returns the named file, created if need be and locked, or nil if another holds the lock.
func (b *Budget) tryLock(name string) (*os.File, error) {
	if err := b.follow(); err != nil {
		return nil, err
	}
	fd, err := b.dir.OpenFD(name, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = unix.Close(fd)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, nil
		}
		return nil, &fs.PathError{Op: "flock", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// unlock does not leave the release to close: a child that another goroutine is spawning shares
// the descriptor until it runs exec.
func unlock(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.Close()
}

// locked reports whether another holds a file's lock. Probes are shared, so they never see each
// other. A file that cannot be probed counts as locked.
func (b *Budget) locked(name string) bool {
	fd, err := b.dir.OpenFD(name, unix.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(fd)
	if unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) != nil {
		return true
	}
	_ = unix.Flock(fd, unix.LOCK_UN)
	return false
}

// poll calls try until it is done or ctx ends. flock has no timeout, and the pauses are random so
// that two who backed off from each other do not meet again.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return observe.Ended(ctx)
		}
	}
}
