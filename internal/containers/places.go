package containers

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

const taskDir = "io.containerd.runtime.v2.task"

// Where the runtimes keep their files unless they are told otherwise. K3s and RKE2 share theirs.
var (
	containerdStates = []string{"/run/containerd", "/run/k3s/containerd", "/run/k0s/containerd", "/run/docker/containerd/daemon"}
	storageRoots     = []string{"/run/containers/storage", "/var/lib/containers/storage"}
)

const dockerRoot = "/var/lib/docker"

// location is a file or a directory. If uid is not 0 it is a rootless runtime's, and must be that user's own.
type location struct {
	tree Tree
	path string
	uid  uint32
}

func (l location) join(names ...string) location {
	l.path = path.Join(append([]string{l.path}, names...)...)
	return l
}

// list returns the names in a directory, in order.
func (f *Finder) list(dir location) []string {
	names, known := f.listings[dir]
	if !known {
		var err error
		names, err = dir.tree.List(dir.path)
		f.note(err)
		slices.Sort(names)
		if f.listings == nil {
			f.listings = map[location][]string{}
		}
		f.listings[dir] = names
	}
	return names
}

func (f *Finder) has(dir location, name string) bool {
	_, found := slices.BinarySearch(f.list(dir), name)
	return found
}

// lookUp tries the places in which a runtime may have a record of a container. Those in /run come first.
func (f *Finder) lookUp(pid int, c observe.ContainerCgroup) (r record, known bool) {
	try := func(next record, ok bool) bool {
		if ok && (!known || next.Name != "" || next.Pod != "") {
			if r.cgroupsPath != "" && next.cgroupsPath == "" {
				next.cgroupsPath = r.cgroupsPath
			}
			r, known = next, true
		}
		return r.Name != "" || r.Pod != ""
	}
	if c.LXC {
		return r, false
	}
	for _, tree := range f.Trees {
		for _, state := range containerdStates {
			tasks := location{tree: tree, path: path.Join(state, taskDir)}
			for _, namespace := range f.list(tasks) {
				if f.has(tasks.join(namespace), c.ID) && try(f.fromContainerd(tasks.join(namespace, c.ID))) {
					return r, true
				}
			}
		}
	}
	for _, root := range storageRoots {
		for _, tree := range f.Trees {
			if try(f.fromStorageRoot(location{tree: tree, path: root}, c.ID)) {
				return r, true
			}
		}
	}
	for _, tree := range f.Trees {
		if try(f.fromDocker(location{tree: tree, path: path.Join(dockerRoot, "containers", c.ID)})) {
			return r, true
		}
	}
	if s := f.supervisor(pid, c.ID); s != nil && try(f.fromSupervisor(s, c.ID)) {
		return r, true
	}
	if uid := sessionUser(c.Dir); uid != 0 {
		for _, tree := range f.Trees {
			share := location{tree, path.Join(f.home(tree, uid), ".local/share"), uid}
			if try(f.fromStorageRoot(share.join("containers/storage"), c.ID)) ||
				try(f.fromDocker(share.join("docker/containers", c.ID))) {
				break
			}
		}
	}
	return r, known
}

// id returns that of the container which a supervisor was started for.
func (s *Supervisor) id() string { return path.Base(strings.TrimSuffix(s.Bundle, "/userdata")) }

func (f *Finder) fromSupervisor(s *Supervisor, id string) (record, bool) {
	bundle := location{s.Tree, s.Bundle, s.UID}
	if path.Base(s.Bundle) == "userdata" {
		return f.fromStorage(bundle.join("../.."), id)
	}
	return f.fromContainerd(bundle.join("..", id))
}

// FindUnplaced names the container of a process whose cgroups have no ID, by its supervisor. Under cgroup v1 that is any
// rootless container, and any process that has begun to exit.
func (f *Finder) FindUnplaced(pid int) Found {
	s := f.supervisor(pid, "")
	if s == nil {
		return Found{Outcome: observe.OK}
	}
	if found, known := f.unplaced[s.Child]; known {
		return found
	}
	f.failure = nil
	id := f.startedAs(s)
	r, _ := f.fromSupervisor(s, cmp.Or(id, s.id()))
	if id == "" && r.sandbox != "" { // one of the containers of a pod
		r.Container = evidence.Container{Runtime: r.Runtime, Pod: r.Pod}
	}
	found := Found{Outcome: observe.OK}
	if r.ID = cleanName(cmp.Or(id, s.id())); r.ID != "" {
		found = f.complete(r.Container, observe.ContainerCgroup{ID: r.ID}, s.UID == 0)
	}
	if f.unplaced == nil {
		f.unplaced = map[int]Found{}
	}
	f.unplaced[s.Child] = found
	return found
}

// startedAs returns the container whose first process is a shim's child, as one shim serves a whole pod.
func (f *Finder) startedAs(s *Supervisor) string {
	const pidBytes = 32
	bundles := location{tree: s.Tree, path: path.Dir(s.Bundle)}
	if path.Base(s.Bundle) == "userdata" {
		return s.id()
	}
	for _, id := range f.list(bundles) {
		if data, _, _ := s.Tree.ReadFile(path.Join(bundles.path, id, "init.pid"), pidBytes); string(data) == strconv.Itoa(s.Child) {
			return id
		}
	}
	return ""
}

// home returns a user's directory by /etc/passwd. Other sources of users are daemons, which can hang.
func (f *Finder) home(tree Tree, uid uint32) string {
	data, _, _ := tree.ReadFile("/etc/passwd", maxList)
	for line := range strings.Lines(string(data)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[2] == strconv.Itoa(int(uid)) {
			return fields[5]
		}
	}
	return "/nonexistent"
}
