package waits

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// The types of file, as in st_mode.
const (
	typeMask   = 0o170000
	typePipe   = 0o010000
	typeFolder = 0o040000
	typeBlock  = 0o060000
)

const maxPath = 4096

func (k *Kernel) fileType(inode uint64) uint32 { return k.half(inode, "inode.i_mode") & typeMask }

func deviceName(dev uint32) string {
	const minorBits = 20
	if dev == 0 {
		return ""
	}
	return observe.Device(uint64(dev>>minorBits), uint64(dev&(1<<minorBits-1)))
}

func (k *Kernel) device(sb uint64) string { return deviceName(k.half(sb, "super_block.s_dev")) }

func (k *Kernel) fileOf(file uint64) observe.KernelFile {
	return k.locate(k.follow(file, "file.f_inode"), k.follow(file, "file.f_path.dentry"))
}

// fileOfInode names an inode by one of its links.
func (k *Kernel) fileOfInode(inode uint64) observe.KernelFile {
	return k.locate(inode, k.around(k.follow(inode, "inode.i_dentry.first"), "dentry.d_u.d_alias", "dentry.d_alias"))
}

func (k *Kernel) locate(inode, dentry uint64) observe.KernelFile {
	file := observe.KernelFile{Device: k.device(k.follow(inode, "inode.i_sb")), Inode: k.word(inode, "inode.i_ino")}
	switch {
	case k.fileType(inode) == typeBlock:
		return observe.KernelFile{Device: deviceName(k.half(inode, "inode.i_rdev"))}
	case dentry != 0 && k.follow(dentry, "dentry.d_inode") == inode:
		file.Path = redact.Path(k.path(dentry))
	}
	return file
}

// path returns where a dentry is within its filesystem, or nothing if it is in no folder.
func (k *Kernel) path(dentry uint64) string {
	const maxName = 255
	root, names := k.follow(dentry, "dentry.d_sb", "super_block.s_root"), []string(nil)
	for size := 0; dentry != root; {
		parent, name := k.follow(dentry, "dentry.d_parent"), k.follow(dentry, "dentry.d_name.name")
		length := int(k.half(dentry, "dentry.d_name.len"))
		if size += length + 1; parent == 0 || parent == dentry || name == 0 || length > maxName || size > maxPath {
			return ""
		}
		raw := make([]byte, length)
		k.memory.Read(name, raw)
		names, dentry = append(names, string(raw)), parent
	}
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}

// openFiles returns the first of a task's files, by descriptor.
func (k *Kernel) openFiles(task uint64) []uint64 {
	const enough = 4096
	table := k.follow(task, "task_struct.files", "files_struct.fdt")
	return k.words(k.word(table, "fdtable.fd"), int(min(k.half(table, "fdtable.max_fds"), enough)))
}

// lookup returns the path that a thread is resolving, and the device of the folder that it has come to.
func (k *Kernel) lookup(task uint64) (path, device string) {
	walk := k.word(task, "task_struct.nameidata")
	name := k.follow(k.word(walk, "nameidata.name"), "filename.name")
	if name == 0 {
		return "", ""
	}
	var text []byte
	for len(text) < maxPath && !bytes.Contains(text, []byte{0}) {
		const piece = 64 // aligned, so that none reaches into a page that is not mapped
		at := name + uint64(len(text))
		raw := make([]byte, piece-at%piece)
		k.memory.Read(at, raw)
		text = append(text, raw...)
	}
	text, _, _ = bytes.Cut(text, []byte{0})
	return redact.Path(redact.Message(string(text))), k.device(k.follow(k.word(walk, "nameidata.path.dentry"), "dentry.d_sb"))
}

// page returns the file of the page that a thread is queued on, or nil.
func (k *Kernel) page(s sleep) *observe.KernelFile {
	for _, start := range k.records(s, "wait_page_queue.wait.private") {
		own, next := k.at(s.address(start), "wait_page_queue.wait.entry"), k.member(s, start, "wait_page_queue.wait.entry.next")
		if k.function(k.member(s, start, "wait_page_queue.wait.func")+1) != "wake_page_function" ||
			next == own || k.word(next, "list_head.prev") != own {
			continue
		}
		mapping := k.word(k.member(s, start, "wait_page_queue.folio", "wait_page_queue.page"), "folio.mapping", "page.mapping")
		if inode := k.follow(mapping, "address_space.host"); mapping%8 == 0 && k.isInode(inode) { // anonymous memory has a flag
			return new(k.fileOfInode(inode))
		}
	}
	return nil
}

// faultedAreas returns the mappings of the page faults that have a record on the stack. One may be left over from an
// earlier fault.
func (k *Kernel) faultedAreas(s sleep) (areas []uint64) {
	const userBits = 56
	mm, pageSize := k.word(s.task, "task_struct.mm"), uint64(os.Getpagesize())
	for start := range s.stack {
		area, address := k.member(s, start, "vm_fault.vma"), k.member(s, start, "vm_fault.address")
		if mm == 0 || address == 0 || address>>userBits != 0 || address%pageSize != 0 || k.follow(area, "vm_area_struct.vm_mm") != mm {
			continue
		}
		first, end := k.word(area, "vm_area_struct.vm_start"), k.word(area, "vm_area_struct.vm_end")
		page := k.word(area, "vm_area_struct.vm_pgoff") + (address-first)/pageSize
		if address >= first && address < end && k.member(s, start, "vm_fault.pgoff") == page {
			areas = append(areas, area)
		}
	}
	return areas
}

func (k *Kernel) faults(s sleep) (files []observe.KernelFile) {
	for _, area := range k.faultedAreas(s) {
		if file := k.follow(area, "vm_area_struct.vm_file"); file != 0 && !slices.Contains(files, k.fileOf(file)) {
			files = append(files, k.fileOf(file))
		}
	}
	return files
}
