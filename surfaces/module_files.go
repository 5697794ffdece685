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

	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	maxModules = 4096
	debugDir   = "/usr/lib/debug"
)

// moduleFiles opens the target's ELF files inside the binaries helper. It closes none: the helper
// ends with its job.
type moduleFiles struct {
	request binariesRequest
	dir     procfile.Dir
	root    *os.File // the target's, or nil
	begin   func(helper.Step)
	step    helper.Step
	mapped  map[moduleKey]opened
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

func newModuleFiles(request binariesRequest, dir procfile.Dir, begin func(helper.Step)) *moduleFiles {
	return &moduleFiles{request: request, dir: dir, begin: begin, mapped: map[moduleKey]opened{}}
}

// announce tells the parent which file the next system calls may hang on.
func (f *moduleFiles) announce(step helper.Step) {
	if step != f.step {
		f.step = step
		f.begin(step)
	}
}

func (f *moduleFiles) ruledOut(step helper.Step) error {
	for _, key := range []string{step.Device, step.Path} {
		if outcome, out := f.request.RuledOut[key]; out {
			return outcome
		}
	}
	return nil
}

// openMapped opens every file that has code mapped, on the filesystems that were cleared.
func (f *moduleFiles) openMapped() {
	if len(f.request.Threads) == 0 {
		return
	}
	if fd, err := f.dir.OpenFD("root", unix.O_PATH); err == nil { // without it, nothing is opened by name
		f.root = os.NewFile(uintptr(fd), "root")
	}
	for _, m := range f.request.Maps {
		key := moduleKey{m.Device, m.Inode}
		if _, tried := f.mapped[key]; tried || !m.Exec || m.Inode == 0 || len(f.mapped) == maxModules {
			continue
		}
		step := helper.Step{Surface: observe.UserStack, Path: m.Path, Device: m.Device}
		switch err := f.ruledOut(step); {
		case err != nil:
			f.mapped[key] = opened{err: err}
		case !slices.Contains(f.request.Devices, m.Device):
			f.mapped[key] = opened{err: gatedError{m.Device}}
		default:
			f.mapped[key] = f.open(step, func() (int, error) { return f.locate(m) })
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
	fd, err := inRoot(f.root, m.Path)
	if err != nil {
		return -1, err
	}
	if st, err := quickStat(fd); err != nil || st.Ino != m.Inode {
		return -1, observe.Fail(evidence.StatusNotFound, "replaced", m.Path+" is no longer the file that was mapped")
	}
	return fd, nil
}

// inRoot resolves a path as the target would: an absolute link inside it stays inside it.
func inRoot(root *os.File, path string) (int, error) {
	handle, err := pathrs.OpenatInRoot(root, path)
	if err != nil {
		return -1, err
	}
	defer handle.Close()
	return unix.FcntlInt(handle.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

// quickStat does not ask a FUSE or NFS server for what the kernel already knows.
func quickStat(fd int) (st unix.Statx_t, err error) {
	return st, unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_SIZE|unix.STATX_INO, &st)
}

// open turns an O_PATH descriptor into a readable one, if it is a regular file: opening a FIFO would
// block, and opening a device can do anything.
func (f *moduleFiles) open(step helper.Step, locate func() (int, error)) opened {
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
		return opened{err: observe.Fail(evidence.StatusIOError, "not_a_regular_file", step.Path+" is not a regular file")}
	}
	// O_NONBLOCK refuses to wait for a lease. O_NOATIME is for owners and root only.
	again := "/proc/self/fd/" + strconv.Itoa(handle)
	fd, err := procfile.Root.OpenFD(again, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) {
		fd, err = procfile.Root.OpenFD(again, unix.O_RDONLY|unix.O_NONBLOCK)
	}
	if err != nil {
		return opened{err: fmt.Errorf("open %s: %w", step.Path, errors.Unwrap(err))}
	}
	return opened{file: &moduleFile{f, step, fd, int64(st.Size)}}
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
	case module.err != nil:
		return nil, 0, module.err
	}
	return module.file, module.file.size, nil
}

// OpenDebug is unwind.Files.OpenDebug. It looks in the target's root, and for the system's debug
// directory in the host's too. A debug file is never worth a wait on a remote filesystem.
func (f *moduleFiles) OpenDebug(path string) (io.ReaderAt, int64, error) {
	mount, _ := (&observe.Process{Mounts: f.request.Mounts}).MountByPath(path)
	step := helper.Step{Surface: observe.UserStack, Path: path, Device: mount.Device}
	if f.root != nil && f.ruledOut(step) == nil && (!mount.IsRemote() || slices.Contains(f.request.Devices, mount.Device)) {
		if found := f.open(step, func() (int, error) { return inRoot(f.root, path) }); found.err == nil {
			return found.file, found.file.size, nil
		}
	}
	step.Device = ""
	if rest, ok := strings.CutPrefix(path, debugDir+"/"); ok && fs.ValidPath(rest) && f.ruledOut(step) == nil {
		if found := f.open(step, func() (int, error) { return procfile.Root.OpenFD(path, unix.O_PATH) }); found.err == nil {
			return found.file, found.file.size, nil
		}
	}
	return nil, 0, fs.ErrNotExist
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

// moduleFile is an open ELF file. It is no os.File, which would ask a FUSE server whether it polls.
type moduleFile struct {
	files *moduleFiles
	step  helper.Step
	fd    int
	size  int64
}

func (m *moduleFile) ReadAt(p []byte, offset int64) (int, error) {
	m.files.announce(m.step)
	for done := 0; ; {
		n, err := unix.Pread(m.fd, p[done:], offset+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return done, fmt.Errorf("read %s: %w", m.step.Path, err)
		case done+n == len(p):
			return len(p), nil
		case n == 0:
			return done, io.EOF
		}
		done += n
	}
}
