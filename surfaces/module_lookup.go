package surfaces

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// fileTree finds files by name below a root, the target's or the host's. It looks at no name on an
// automount point, which would mount it, or on a remote filesystem that was not cleared, wherever a link leads.
type fileTree struct {
	root    *os.File
	prefix  string // the root, as a path
	table   observe.Process
	cleared []string // devices
	// memoryOnly keeps it off every disk too.
	memoryOnly bool
}

func openTree(dir procfile.Dir, name string, mounts []observe.Mount, cleared []string) *fileTree {
	fd, err := dir.OpenFD(name, unix.O_PATH)
	if err != nil {
		return nil
	}
	return &fileTree{os.NewFile(uintptr(fd), name), "/proc/self/fd/" + strconv.Itoa(fd), observe.Process{Mounts: mounts}, cleared, false}
}

// find returns an O_PATH descriptor. It resolves a path as the owner of the root would: an absolute link stays inside.
func (t *fileTree) find(name string) (int, error) {
	fd, err := t.resolve(name)
	if errno, ok := errors.AsType[unix.Errno](err); ok { // the libraries' errors quote the path
		err = &fs.PathError{Op: "open", Path: redact.Path(name), Err: errno}
	}
	return fd, err
}

func (t *fileTree) resolve(name string) (int, error) {
	if t == nil {
		return -1, fs.ErrNotExist
	}
	resolved, err := securejoin.SecureJoinVFS(t.prefix, name, t)
	if err != nil {
		return -1, err
	}
	if name = t.inside(resolved); !t.mayTouch(name) {
		return -1, fs.ErrNotExist
	}
	handle, err := pathrs.OpenatInRoot(t.root, name)
	if err != nil {
		return -1, err
	}
	defer handle.Close()
	return unix.FcntlInt(handle.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

func (t *fileTree) inside(name string) string {
	return path.Join("/", strings.TrimPrefix(name, t.prefix))
}

func (t *fileTree) mayTouch(name string) bool {
	mount, _ := t.table.MountByPath(name)
	if t.memoryOnly {
		return mount.Type == "tmpfs"
	}
	return mount.Type != "autofs" && (!mount.IsRemote() || slices.Contains(t.cleared, mount.Device))
}

// Lstat implements securejoin.VFS, which takes a name that does not exist for one that is no link.
func (t *fileTree) Lstat(name string) (fs.FileInfo, error) {
	if !t.mayTouch(t.inside(name)) {
		return nil, fs.ErrNotExist
	}
	return os.Lstat(name)
}

// Readlink implements securejoin.VFS.
func (t *fileTree) Readlink(name string) (string, error) { return os.Readlink(name) }
