// Package containers finds the names of a container in the files of its runtime. It asks no socket, and of a file it
// keeps only the keys that it lists: most of them also hold the container's environment.
//
// It reads through Tree, has no deadlines, and imports only evidence, observe and redact.
package containers

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Tree is the files of one mount namespace.
type Tree interface {
	// ReadFile reads a regular file of at most limit bytes, and returns its owner too.
	ReadFile(path string, limit int) (data []byte, uid uint32, err error)
	// List returns the names in a directory.
	List(dir string) ([]string, error)
}

// Supervisor is the shim or the conmon that a container's process descends from. It leads to the files of a runtime
// that keeps them in an unusual place.
type Supervisor struct {
	Tree   Tree
	Bundle string // the directory of its container's config.json; for the shim of a pod, that of the sandbox
	UID    uint32
	Child  int // the ancestor of the process that it is the parent of
}

// Finder names containers, and reads what they share only once.
type Finder struct {
	Trees []Tree
	// Enclosing are the containers that the whole host runs in.
	Enclosing []observe.ContainerCgroup
	// Supervisor finds that of a process in a container. It may be nil.
	Supervisor func(pid int, id string) *Supervisor

	listings map[location][]string
	stores   map[location]store
	unplaced map[int]Found // by the child of the supervisor
	failure  error         // the first of the current search
}

// Found is what is known of the container of a process. Without an ID the process is in none.
type Found struct {
	evidence.Container
	// PodDir is the cgroup of its pod, if it has one.
	PodDir string
	// Outcome says why it has no name.
	Outcome observe.Outcome
}

// Named reports whether there is more to tell than an ID.
func (f Found) Named() bool { return f.Pod != "" || f.Name != "" }

// record is what one runtime says of a container.
type record struct {
	evidence.Container
	cgroupsPath string
	sandbox     string // the ID of its pod's
	rootless    bool
}

// Find names the container of a process.
func (f *Finder) Find(pid int, cgroups []observe.ContainerCgroup) Found {
	const deepest = 4
	f.failure = nil
	root := ""
	for len(cgroups) > 0 && slices.Contains(f.Enclosing, cgroups[0]) {
		root, cgroups = cgroups[0].Dir, cgroups[1:]
	}
	if len(cgroups) == 0 {
		return Found{Outcome: observe.OK}
	}
	outer := cgroups[0]
	if outer.LXC {
		return Found{Container: evidence.Container{ID: outer.ID, Runtime: "lxc", Name: cleanName(outer.ID)}, Outcome: observe.OK}
	}
	// A user may name the cgroups of a session or a service, and a container those below its own.
	trusted := !delegated(strings.TrimPrefix(outer.Dir, root))
	for i, c := range cgroups[:min(len(cgroups), deepest)] {
		r, known := f.lookUp(pid, c)
		if !known {
			continue
		}
		place := placeOf(r.cgroupsPath, c.Dir, root)
		believed := place == there || i == 0 && (r.rootless || trusted && place == unstated) || f.supervises(pid, c.ID, r)
		switch {
		case believed:
			return f.complete(r.Container, c, trusted && i == 0)
		case i == 0:
			return Found{Outcome: observe.Fail(evidence.StatusProviderAmbiguous, "not_its_cgroup",
				"a cgroup is named after the container "+short(c.ID)+", which its runtime has put elsewhere")}
		}
	}
	return f.complete(evidence.Container{ID: outer.ID}, outer, trusted)
}

// complete turns to the kubelet's logs for what the runtime did not tell.
func (f *Finder) complete(container evidence.Container, c observe.ContainerCgroup, trusted bool) Found {
	found := Found{Container: container, Outcome: observe.OK}
	dir, uid := podOf(c.Dir)
	if found.PodDir = dir; !found.Named() && trusted {
		found.Pod, found.Name = f.fromLogs(c.ID, uid)
	}
	switch {
	case found.Named():
	case f.failure != nil:
		found.Outcome = observe.OutcomeOf(f.failure)
	default:
		found.Outcome = observe.Fail(evidence.StatusNotFound, "no_such_file", "no file of a runtime names the container "+short(c.ID))
	}
	return found
}

// supervises reports whether a process descends from the supervisor of a container, or of its pod. That holds where
// paths cannot be compared, as when the runtime has a cgroup namespace of its own.
func (f *Finder) supervises(pid int, id string, r record) bool {
	s := f.supervisor(pid, id)
	return s != nil && s.UID == 0 && (s.id() == id || r.sandbox != "" && s.id() == r.sandbox)
}

func (f *Finder) supervisor(pid int, id string) *Supervisor {
	if f.Supervisor == nil {
		return nil
	}
	return f.Supervisor(pid, id)
}

// note keeps an error, unless it says only that a runtime is not in use.
func (f *Finder) note(err error) {
	if f.failure == nil && err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.failure = err
	}
}

func short(id string) string { return id[:min(len(id), 12)] }
