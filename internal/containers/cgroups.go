package containers

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
)

// placement says whether a cgroup is the one that a runtime made for a container.
type placement uint8

const (
	unstated placement = iota
	there
	elsewhere
)

// placeOf compares a cgroup with the cgroupsPath of a container. root is the cgroup that the whole host runs in.
func placeOf(cgroupsPath, dir, root string) placement {
	want := path.Clean(cgroupsPath)
	switch parts := strings.Split(cgroupsPath, ":"); {
	case strings.Contains(dir, "/../"): // seen from a cgroup namespace that could not be left
		return unstated
	case path.IsAbs(cgroupsPath):
	case len(parts) == 3 && path.Base(dir) != cgroupsPath: // the systemd driver's SLICE:PREFIX:NAME
		want = path.Join(slicePath(path.Base(cmp.Or(parts[0], "system.slice"))), parts[1]+"-"+parts[2]+".scope")
	default: // none, or one that counts from the runtime's own cgroup
		return unstated
	}
	if dir == want || dir == root+want {
		return there
	}
	return elsewhere
}

// slicePath turns a-b.slice into /a.slice/a-b.slice.
func slicePath(slice string) string {
	dir, name := "/", strings.TrimSuffix(slice, ".slice")
	if name == "-" {
		return dir
	}
	for i, c := range name + "-" {
		if c == '-' {
			dir = path.Join(dir, name[:i]+".slice")
		}
	}
	return dir
}

// delegated reports whether a cgroup lies in a unit, whose processes may have made it themselves.
func delegated(dir string) bool {
	// With the cgroupfs driver, containerd puts a container that was meant for systemd below its own cgroup.
	above := strings.TrimPrefix(path.Dir(dir), "/system.slice/containerd.service")
	return slices.ContainsFunc(strings.Split(above, "/"), func(part string) bool {
		return strings.HasSuffix(part, ".service") || strings.HasSuffix(part, ".scope")
	})
}

// sessionUser returns the user in whose slice a cgroup lies, or 0.
func sessionUser(dir string) uint32 {
	_, rest, _ := strings.Cut(dir, "/user.slice/user-")
	number, _, _ := strings.Cut(rest, ".slice/")
	uid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return 0
	}
	return uint32(uid)
}

// podOf returns the cgroup of the pod that a container's lies in, and the pod's UID. The kubelet calls it podUID, or
// for systemd kubepods-CLASS-podUID.slice with underscores in the UID.
func podOf(dir string) (podDir, uid string) {
	const shortestUID = 32
	podDir = path.Dir(dir)
	if slice, _, ok := strings.Cut(path.Base(dir), ":"); ok {
		podDir = path.Join(podDir, slice)
	}
	name, isSlice := strings.CutSuffix(path.Base(podDir), ".slice")
	if isSlice {
		name = strings.ReplaceAll(name[strings.LastIndexByte(name, '-')+1:], "_", "-")
	}
	if uid, ok := strings.CutPrefix(name, "pod"); ok && len(uid) >= shortestUID {
		return podDir, uid
	}
	return "", ""
}
