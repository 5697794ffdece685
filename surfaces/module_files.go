package surfaces

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/runtimes"
)

const (
	maxModules = 4096
	debugDir   = "/usr/lib/debug"
)

// moduleFiles opens the ELF files of one process inside the binaries helper. It closes none: the helper ends with its work.
type moduleFiles struct {
	*openFiles
	request binariesRequest
	dir     procfile.Dir // only until they are open
	root    *fileTree    // the target's, or nil
	exe     opened
	mapped  map[moduleKey]opened
	debug   map[string]opened
	// memory is the process's own, unless only the executable is wanted.
	memory    *memory.Process
	memoryErr error

	space   *unwind.Space
	weighed int // how many of its stacks have been charged to the budget
	// runtimes are kept for a later look, by name.
	runtimes map[string]runtimes.Instance
}

type moduleKey struct {
	device string
	inode  uint64
}

type opened struct {
	file *moduleFile
	err  error
}

// gatedError says that a module lies on a filesystem which the budget has not been asked about.
type gatedError struct{ device string }

func (e gatedError) Error() string { return "the filesystem " + e.device + " was not opened" }

// privilegeError says that a debug file cannot be read without changing its access time, except with privilege.
type privilegeError struct{ path string }

func (e privilegeError) Error() string { return redact.Path(e.path) + " was not opened" }

func (f *moduleFiles) ruledOut(step helper.Step) error {
	for _, key := range []string{step.Device, step.Path} {
		if outcome, out := f.request.RuledOut[key]; out {
			return outcome
		}
	}
	return nil
}

// openMapped opens every file that has code mapped or that a runtime needs, on the filesystems that were cleared.
func (f *moduleFiles) openMapped() {
	if len(f.request.Maps) == 0 {
		return
	}
	f.root = openTree(f.dir, "root", f.request.Mounts, f.request.Devices)
	loaded := func() map[moduleKey]bool { return nil }
	if i := slices.IndexFunc(f.request.Maps, func(m unwind.Mapping) bool { return m.Exec && m.Path == f.request.ExePath }); i >= 0 {
		f.openOne(f.request.Maps[i], func() origin { return executable })
		loaded = sync.OnceValue(func() map[moduleKey]bool { return f.loadedObjects(f.request.Maps[i]) })
	}
	for _, m := range f.request.Data {
		f.openOne(m, func() origin { return byRuntime })
	}
	for _, m := range f.request.Maps {
		if m.Exec {
			f.openOne(m, func() origin {
				if loaded()[moduleKey{m.Device, m.Inode}] {
					return byRuntime
				}
				return byProgram
			})
		}
	}
}

// openOne opens a mapped file, unless that has been tried. from is asked only if it is needed.
func (f *moduleFiles) openOne(m unwind.Mapping, from func() origin) {
	key := moduleKey{m.Device, m.Inode}
	if _, tried := f.mapped[key]; tried || m.Inode == 0 || len(f.mapped) == maxModules {
		return
	}
	step := helper.Step{Surface: observe.UserStack, Path: m.Path, Device: m.Device}
	switch err := f.ruledOut(step); {
	case err != nil:
		f.mapped[key] = opened{err: err}
	case !slices.Contains(f.request.Devices, m.Device):
		f.mapped[key] = opened{err: gatedError{m.Device}}
	default:
		if f.mapped[key] = (opened{file: f.byPlace[placeOf(m)]}); f.mapped[key].file == nil {
			f.mapped[key] = f.open(step, from(), func() (int, error) { return f.locate(m) })
			f.byPlace[placeOf(m)] = f.mapped[key].file
		}
	}
}

// locate returns an O_PATH descriptor of the very file that is mapped, deleted or not. Following
// map_files takes CAP_SYS_ADMIN; without it the file must still be found under its name.
func (f *moduleFiles) locate(m unwind.Mapping) (int, error) {
	fd, denied := f.dir.OpenFD(fmt.Sprintf("map_files/%x-%x", m.Start, m.End), unix.O_PATH)
	switch {
	case denied == nil:
		return fd, nil
	case m.Path == f.request.ExePath:
		return f.dir.OpenFD("exe", unix.O_PATH)
	case f.root == nil || strings.HasSuffix(m.Path, " (deleted)"):
		return -1, denied
	}
	fd, err := f.root.find(m.Path)
	if err != nil {
		return -1, err
	}
	if st, err := quickStat(fd); err != nil || st.Ino != m.Inode {
		return -1, observe.Fail(evidence.StatusNotFound, "replaced", redact.Path(m.Path)+" is no longer the file that was mapped")
	}
	return fd, nil
}

// quickStat does not ask a FUSE or NFS server for what the kernel already knows.
func quickStat(fd int) (st unix.Statx_t, err error) {
	return st, unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_SIZE|unix.STATX_INO, &st)
}

// open turns an O_PATH descriptor into a readable one, if it is a regular file: opening a FIFO would
// block, and opening a device can do anything.
func (f *moduleFiles) open(step helper.Step, from origin, locate func() (int, error)) opened {
	if from == byProgram {
		return opened{err: leaseError(step.Path)}
	}
	f.announce(step)
	handle, err := locate()
	if err != nil {
		return opened{err: err}
	}
	defer unix.Close(handle)
	st, err := quickStat(handle)
	if err != nil {
		return opened{err: err}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return opened{err: observe.Fail(evidence.StatusIOError, "not_a_regular_file", redact.Path(step.Path)+" is not a regular file")}
	}
	if from != executable && f.mayBeLeased(step, from, &st) {
		return opened{err: leaseError(step.Path)}
	}
	// O_NONBLOCK refuses to wait for a lease that was taken just now. O_NOATIME needs the owner, or CAP_FOWNER.
	again := "/proc/self/fd/" + strconv.Itoa(handle)
	fd, err := procfile.Root.OpenFD(again, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) {
		if f.confined && os.Geteuid() == 0 { // another helper could open it
			return opened{err: privilegeError{step.Path}}
		}
		fd, err = procfile.Root.OpenFD(again, unix.O_RDONLY|unix.O_NONBLOCK)
	}
	if err != nil {
		return opened{err: fmt.Errorf("open %s: %w", redact.Path(step.Path), errors.Unwrap(err))}
	}
	return opened{file: &moduleFile{f.openFiles, step, fd, int64(st.Size), slices.Contains(f.request.Gated, step.Device)}}
}

// Open is unwind.Files.Open.
func (f *moduleFiles) Open(m unwind.Mapping) (io.ReaderAt, int64, error) {
	if m.Path == "[vdso]" {
		return ownVDSO(int64(m.End - m.Start))
	}
	module, tried := f.mapped[moduleKey{m.Device, m.Inode}]
	switch {
	case !tried:
		return nil, 0, truncated(fmt.Sprintf("only %d mapped files were opened", maxModules))
	case observe.OutcomeOf(module.err).Reason == reasonLease:
		image := f.image(moduleKey{m.Device, m.Inode})
		return image, image.size, nil
	case module.err != nil:
		return nil, 0, module.err
	}
	return module.file, module.file.size, nil
}

// OpenDebug is unwind.Files.OpenDebug.
func (f *moduleFiles) OpenDebug(path string) (io.ReaderAt, int64, error) {
	found, tried := f.debug[path]
	if !tried {
		found = f.findDebug(path)
	}
	if found.err != nil {
		return nil, 0, found.err
	}
	return found.file, found.file.size, nil
}

// findDebug looks in the target's root, and for the system's debug directory in the host's too.
func (f *moduleFiles) findDebug(path string) opened {
	trees, missing := []*fileTree{f.root}, fs.ErrNotExist
	if rest, ok := strings.CutPrefix(path, debugDir+"/"); ok && fs.ValidPath(rest) {
		trees = append(trees, f.hostRoot())
	}
	for _, tree := range trees {
		if tree == nil {
			continue
		}
		mount, _ := tree.table.MountByPath(path)
		step := helper.Step{Surface: observe.UserStack, Path: path, Device: mount.Device}
		if f.ruledOut(step) != nil {
			continue
		}
		found := f.open(step, notMapped, func() (int, error) { return tree.find(path) })
		if found.err == nil || errors.As(found.err, new(privilegeError)) {
			return found
		} else if errors.Is(found.err, unix.EACCES) {
			missing = errors.Join(fs.ErrNotExist, fs.ErrPermission)
		}
	}
	return opened{err: missing}
}

func openHostTree() *fileTree {
	data, err := procfile.Root.Read("/proc/self/mountinfo", nil, mountsLimit)
	if err != nil {
		return nil
	}
	mounts, _ := parseMounts(data) // the others are still of use
	return openTree(procfile.Root, "/", mounts, nil)
}

// ownVDSO returns the helper's vDSO, which is the same image as that of every 64-bit process.
func ownVDSO(size int64) (io.ReaderAt, int64, error) {
	const atSysinfoEhdr = 33
	auxv, err := unix.Auxv()
	i := slices.IndexFunc(auxv, func(pair [2]uintptr) bool { return pair[0] == atSysinfoEhdr })
	if i < 0 {
		return nil, 0, errors.Join(err, errors.New("this program has no vDSO"))
	}
	fd, err := procfile.Root.OpenFD("/proc/self/mem", unix.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	return io.NewSectionReader(os.NewFile(uintptr(fd), "vdso"), int64(auxv[i][1]), size), size, nil
}
