package procfile

import (
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// ParseHostCgroups is ParseCgroups with each path as PID 1 sees it. In a cgroup namespace of its own, as in a pod, the
// kernel gives this program paths such as /../../x.
func ParseHostCgroups(data []byte) (observe.Cgroups, error) {
	cgroups, err := ParseCgroups(data)
	for i, m := range cgroups {
		// Under v1 the kernel writes "/" for any thread that exits, whatever the namespace.
		if exiting := m.Path == "/" && len(m.Controllers) > 0; !exiting {
			cgroups[i].Path = HostCgroupPath(m.Controllers, m.Path)
		}
	}
	return cgroups, err
}

// HostCgroupPath translates one path. options has the controllers of its hierarchy, and is empty for v2.
func HostCgroupPath(options []string, name string) string {
	for _, root := range namespaceRoots() {
		if len(root.Controllers)+len(options) == 0 || len(root.Controllers) > 0 && slices.Contains(options, root.Controllers[0]) {
			return path.Join(root.Path, name)
		}
	}
	return name
}

// namespaceRoots returns where the root of this program's cgroup namespace lies in that of PID 1. It returns nothing
// if the two are the same, or without the privilege to find out.
var namespaceRoots = sync.OnceValue(func() observe.Cgroups {
	const ours, first = "/proc/thread-self/ns/cgroup", "/proc/1/ns/cgroup"
	own, _ := Root.Link(ours)
	if host, err := Root.Link(first); err != nil || host == own {
		return nil
	}
	inside, outside := ownCgroups(), make(chan observe.Cgroups)
	go func() { outside <- ownCgroupsIn(first, ours) }()
	roots := <-outside
	if len(roots) != len(inside) {
		return nil
	}
	for i := range roots {
		root, below := strings.CutSuffix(roots[i].Path, strings.TrimSuffix(inside[i].Path, "/"))
		if !below {
			return nil
		}
		roots[i].Path = path.Join("/", root)
	}
	return roots
})

func ownCgroups() observe.Cgroups {
	data, _ := Root.Read("/proc/thread-self/cgroup", nil, StatusLimit)
	cgroups, _ := ParseCgroups(data) // none is the answer to any failure
	return cgroups
}

// ownCgroupsIn reads them from inside another namespace. If its thread cannot go back, it ends with the goroutine.
func ownCgroupsIn(namespace, home string) observe.Cgroups {
	runtime.LockOSThread()
	back, err := Root.OpenFD(home, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(back)
	there, err := Root.OpenFD(namespace, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(there)
	if unix.Setns(there, unix.CLONE_NEWCGROUP) != nil {
		runtime.UnlockOSThread()
		return nil
	}
	cgroups := ownCgroups()
	if unix.Setns(back, unix.CLONE_NEWCGROUP) == nil {
		runtime.UnlockOSThread()
	}
	return cgroups
}
