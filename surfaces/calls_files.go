package surfaces

import (
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// findExisting says which file each call met that failed as the file exists. A child that has ended is taken to
// have had the folders of its watched ancestor.
func findExisting(pid int, tries []observe.Try) {
	left := maxFailingCalls
	for i := range tries {
		try := &tries[i]
		if try.Err != unix.EEXIST || try.Path == "" {
			continue
		}
		caller := try.TID
		if !procfile.Root.Has(procPath(caller, "cwd")) {
			caller = pid
		}
		if !path.IsAbs(try.Path) {
			link := "cwd"
			if try.FD >= 0 {
				link = "fd/" + strconv.Itoa(try.FD)
			}
			if try.Folder, _ = procfile.Root.Link(procPath(caller, link)); try.Folder == "" {
				continue // without one, no holder is looked for
			}
		}
		if left > 0 && !strings.HasPrefix(try.Call, "mkdir") { // programs make folders that exist all day
			left--
			try.File = lookUp(caller, try.Folder, try.Path)
		}
	}
}

// lookUp resolves a name as a thread does, and describes the file as the search for holders would. It does not open
// the file. The thread has just resolved the same name, so the kernel has each step cached. It returns nil if the
// name leads nowhere, or through a remote filesystem.
func lookUp(tid int, folder, name string) *observe.Descriptor {
	table, err := procfile.Root.Read(procPath(tid, mountsFileName), nil, mountsLimit)
	if err != nil {
		return nil
	}
	mounts, err := parseMounts(table)
	if err != nil {
		return nil
	}
	tree := openTree(procfile.Root, procPath(tid, "root"), mounts, nil)
	if tree == nil {
		return nil
	}
	defer tree.root.Close()
	if root, _ := procfile.Root.Link(procPath(tid, "root")); root != "/" && observe.Under(folder, root) {
		folder = strings.TrimPrefix(folder, root) // under chroot, the link to a folder begins with the root
	}
	fd, err := tree.find(folder + "/" + name) // not cleaned, as ".." may follow a link
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	self, err := procfile.Root.Open("/proc/self")
	if err != nil {
		return nil
	}
	defer self.Close()
	reader := descriptorReader{wantInfo: canHold}
	file, err := reader.read(self, fd)
	if err != nil {
		return nil
	}
	return &observe.Descriptor{Target: file.Target, MountID: file.MountID, Inode: file.Inode}
}
