package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// place is the file that a thread is blocked on, and the mounts that it may be on.
type place struct {
	path   string
	mounts []observe.Mount
	sure   bool // the kernel names the mount
}

// place finds the file from the call's descriptor or path, or for a page fault from the code that
// was running.
func (v view) place() place {
	if d, ok := v.file(); ok {
		if mount, known := v.p.MountByID(d.MountID); known {
			return place{d.Target, []observe.Mount{mount}, true}
		}
		return place{path: d.Target}
	}
	// The path is only a hint: it can lead through links, or the call can be busy with another file.
	if path := v.path(); strings.HasPrefix(path, "/") {
		mount, _ := v.p.MountByPath(path)
		return place{path: path, mounts: []observe.Mount{mount}}
	} else if path != "" {
		return place{path: path}
	}
	if m, ok := observe.MappingAt(v.p.Maps, v.t.Call.PC); ok && v.t.Call.Number < 0 {
		if mount, known := v.p.MountByDevice(m.Device); known && mount.IsRemote() {
			return place{path: m.Path, mounts: []observe.Mount{mount}}
		}
	}
	return place{}
}

// placeOn returns where a thread is blocked on a type of filesystem. inFrames says that its stack
// proves the type; otherwise its file must.
func (v view) placeOn(isType func(observe.Mount) bool, inFrames bool) (p place, ok bool) {
	if !inFrames && v.t.State != 'D' && (len(v.frames()) > 0 || v.t.Call.Signature() == "") {
		return p, false
	}
	p = v.place()
	switch {
	case len(p.mounts) == 1 && isType(p.mounts[0]):
		return p, true
	case !inFrames && !v.faultsOn(isType):
		return p, false
	}
	p = place{}
	for _, mount := range v.p.Mounts {
		if isType(mount) && !slices.ContainsFunc(p.mounts, func(m observe.Mount) bool { return m.Device == mount.Device }) {
			p.mounts = append(p.mounts, mount)
		}
	}
	return p, true
}

// faultsOn reports whether the thread waits for a page of a mapped file, and the process has mapped
// files of a type. The kernel does not say which address it faulted on.
func (v view) faultsOn(isType func(observe.Mount) bool) bool {
	return v.in("filemap_fault") && !v.in("ext4_*", "xfs_*", "__xfs_*", "btrfs_*") && slices.ContainsFunc(v.p.Mounts, func(mount observe.Mount) bool {
		return isType(mount) && slices.ContainsFunc(v.p.Maps, func(m observe.Mapping) bool { return m.Device == mount.Device })
	})
}

func (p place) name(otherwise string) string {
	if p.path == "" && len(p.mounts) == 1 {
		return p.mounts[0].Point
	}
	return cmp.Or(p.path, otherwise)
}

// mountName words the mount for a sentence.
func (p place) mountName() string {
	if len(p.mounts) != 1 {
		return "a mount"
	}
	return p.mounts[0].Point
}

// grade marks a wait whose mount the kernel does not name.
func (p place) grade(w *wait) *wait {
	w.evidence = append(w.evidence, observe.FDs, observe.Mounts)
	switch {
	case p.sure:
		return w
	case len(p.mounts) == 1:
		return w.fromFrames("The thread stays blocked while other files on " + p.mounts[0].Point + " can be read.")
	}
	return w.fromFrames("").infer(guessed, "The thread stays blocked while each of these mounts answers.")
}
