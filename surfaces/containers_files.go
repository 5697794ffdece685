package surfaces

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxListed bounds the names that are taken from a directory of a runtime.
const maxListed = 1 << 16

// runtimeTrees opens each mount namespace once.
type runtimeTrees struct {
	memoryOnly  bool
	begin       func(helper.Step)
	byNamespace map[string]*runtimeTree
}

// of returns the files that a process sees, or nil if they are out of reach.
func (ts *runtimeTrees) of(process string) *runtimeTree {
	dir := "/proc/" + process
	namespace, err := procfile.Root.Link(dir + "/ns/mnt")
	if tree, known := ts.byNamespace[namespace]; known || err != nil {
		return tree
	}
	data, err := procfile.Root.Read(dir+"/mountinfo", nil, mountsLimit)
	if err != nil {
		return nil
	}
	mounts, _ := parseMounts(data) // the others are still of use
	tree := openTree(procfile.Root, dir+"/root", mounts, nil)
	if tree == nil {
		return nil
	}
	tree.memoryOnly = ts.memoryOnly
	ts.byNamespace[namespace] = &runtimeTree{tree, ts.begin}
	return ts.byNamespace[namespace]
}

func (ts *runtimeTrees) close() {
	for _, tree := range ts.byNamespace {
		_ = tree.root.Close()
	}
}

// runtimeTree implements containers.Tree.
type runtimeTree struct {
	*fileTree
	begin func(helper.Step)
}

// open looks at a file's type first: opening a FIFO would block, and opening a device can do anything.
func (t *runtimeTree) open(name string, kind uint16) (*os.File, unix.Statx_t, error) {
	var st unix.Statx_t
	// The step names no device. A leak would quarantine that, and cost other collections their stacks.
	t.begin(helper.Step{Path: name})
	handle, err := t.find(name)
	if err != nil {
		return nil, st, openError(name, err)
	}
	defer unix.Close(handle)
	err = unix.Statx(handle, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_SIZE|unix.STATX_UID, &st)
	switch {
	case err != nil:
		return nil, st, openError(name, err)
	case st.Mode&unix.S_IFMT == kind:
	case kind == unix.S_IFDIR:
		return nil, st, fs.ErrNotExist
	default:
		return nil, st, observe.Fail(evidence.StatusIOError, "not_a_regular_file", name+" is not a regular file")
	}
	again := "/proc/self/fd/" + strconv.Itoa(handle)
	fd, err := procfile.Root.OpenFD(again, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) {
		fd, err = procfile.Root.OpenFD(again, unix.O_RDONLY|unix.O_NONBLOCK)
	}
	if err != nil {
		return nil, st, openError(name, err)
	}
	return os.NewFile(uintptr(fd), name), st, nil
}

// openError names the file as it was asked for, and not by where its links led.
func openError(name string, err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok && errors.Is(err, fs.ErrNotExist) || errno == unix.ENOTDIR {
		errno = unix.ENOENT
	} else if !ok {
		errno = unix.EINVAL
	}
	return &fs.PathError{Op: "open", Path: name, Err: errno}
}

func (t *runtimeTree) ReadFile(name string, limit int) (data []byte, uid uint32, err error) {
	file, st, err := t.open(name, unix.S_IFREG)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if st.Size > uint64(limit) {
		return nil, 0, truncated(fmt.Sprintf("%s is larger than %d KiB", name, limit>>10))
	}
	// The files of /proc and /sys have no size, so a link to one reads nothing.
	data = make([]byte, st.Size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, err)
	}
	return data, st.Uid, nil
}

func (t *runtimeTree) List(dir string) ([]string, error) {
	file, _, err := t.open(dir, unix.S_IFDIR)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(maxListed)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}
