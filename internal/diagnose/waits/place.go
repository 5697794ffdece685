package waits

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
	sure   bool   // the kernel names the mount
	device string // of a block device that is read or written as such
}

// place finds the file in the kernel's structs, and failing that from the call.
func (v view) place() place {
	wait := v.kernelWait()
	called, device := v.placeOfCall(), wait.PathOn
	file := wait.Page
	if wait.Request != nil {
		device = wait.Request.Device
	}
	if file == nil && v.in("__do_fault", "filemap_fault", "do_page_mkwrite") {
		faults := slices.DeleteFunc(slices.Clone(wait.Faults), func(f observe.KernelFile) bool {
			mount, _ := v.p.MountByDevice(f.Device)
			return wait.Request != nil && f.Device != device || wait.Request == nil && v.in("fuse_*") && !mount.IsFUSE()
		})
		if len(faults) == 1 {
			file = &faults[0]
		}
	}
	switch {
	case file != nil && file.Inode == 0: // a block device, or the metadata of a filesystem on it
		called.device = file.Device
		return called
	case file != nil && file.Path == "" && called.sure && called.mounts[0].Device == file.Device:
		return called
	case file != nil:
		at := v.placeOnDevice(file.Device, v.p.NameOf(*file), wait)
		if where, mount := v.p.PathOf(*file); where != "" {
			at.mounts = []observe.Mount{mount}
		}
		return at
	case device == "", called.sure && called.mounts[0].Device == device:
		return called
	case called.sure: // its descriptor is not what it waits for
		return v.placeOnDevice(device, wait.Path, wait)
	}
	return v.placeOnDevice(device, cmp.Or(wait.Path, called.path), wait)
}

func (v view) placeOnDevice(device, path string, wait observe.KernelWait) place {
	mount, seen := v.p.MountByDevice(device)
	if hinted, _ := v.p.MountByPath(path); hinted.Device == device {
		mount = hinted
	}
	if !seen { // it is in another mount namespace, or was unmounted lazily
		if mount.Device = device; wait.Request != nil || v.in("fuse_*") {
			mount.Type = "fuse"
		}
	}
	return place{path: path, mounts: []observe.Mount{mount}, sure: true}
}

// placeOfCall finds the file from the call's descriptor or path, or for a page fault from the code that was running.
func (v view) placeOfCall() place {
	if v.call.Name != "" && v.in("handle_mm_fault", "__handle_mm_fault") { // the call's own file is not the one that it waits for
		return place{}
	}
	if d, ok := v.file(); ok {
		if mount, known := v.p.MountByID(d.MountID); known {
			return place{path: d.Target, mounts: []observe.Mount{mount}, sure: true}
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
	if m, ok := observe.MappingAt(v.p.Maps, v.call.PC); ok && v.call.Number < 0 {
		if mount, known := v.p.MountByDevice(m.Device); known && mount.IsRemote() {
			return place{path: m.Path, mounts: []observe.Mount{mount}}
		}
	}
	return place{}
}

// placeOn returns where a thread is blocked on a type of filesystem. inFrames says that its stack
// proves the type; otherwise its file must.
func (v view) placeOn(isType func(observe.Mount) bool, inFrames bool) (p place, ok bool) {
	if !inFrames && v.t.State != 'D' && (len(v.frames()) > 0 || v.call.Signature() == "") {
		return p, false
	}
	if called := v.placeOfCall(); !inFrames && v.t.State != 'D' && !slices.ContainsFunc(called.mounts, isType) {
		return p, false
	}
	p = v.place()
	switch {
	case len(p.mounts) == 1 && isType(p.mounts[0]):
		return p, true
	case !inFrames && (p.sure || !v.faultsOn(isType)):
		return p, false
	}
	if p.sure {
		p.path = ""
	}
	p = place{path: p.path}
	for _, mount := range v.p.Mounts {
		if isType(mount) && !slices.ContainsFunc(p.mounts, func(m observe.Mount) bool { return m.Device == mount.Device }) {
			p.mounts = append(p.mounts, mount)
		}
	}
	return p, true
}

// faultsOn reports whether the thread waits for a page of a mapped file, and the process has mapped
// files of a type. /proc does not say which address it faulted on.
func (v view) faultsOn(isType func(observe.Mount) bool) bool {
	return v.in("filemap_fault") && !v.in("ext4_*", "xfs_*", "__xfs_*", "btrfs_*") && slices.ContainsFunc(v.p.Mounts, func(mount observe.Mount) bool {
		return isType(mount) && slices.ContainsFunc(v.p.Maps, func(m observe.Mapping) bool { return m.Device == mount.Device })
	})
}

// The doubts about a mount that the kernel does not name.
const (
	DoubtMount  Doubt = "mount"
	DoubtMounts Doubt = "mounts"
)

// grade marks a wait that rests on which mount it is.
func (p place) grade(w *Wait) *Wait {
	switch {
	case p.sure:
		return w
	case len(p.mounts) == 1:
		return w.infer(Inferred, DoubtMount).fromFrames()
	}
	return w.infer(Guessed, DoubtMounts).fromFrames()
}
