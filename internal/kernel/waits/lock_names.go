package waits

import "github.com/procwitness/procwitness/internal/observe"

// name says what a lock guards, and returns the struct that it is a member of. Each struct is known by a pointer that
// leads back to it.
func (k *Kernel) name(s sleep, f found, lock *observe.KernelLock) (within uint64) {
	if inode := k.around(f.rwsem, "inode.i_rwsem"); k.isInode(inode) {
		if lock.Guards, lock.File = observe.GuardsFile, k.fileOfInode(inode); k.fileType(inode) == typeFolder {
			lock.Guards = observe.GuardsFolder
		}
		return inode
	}
	if inode := k.around(f.rwsem, "inode.i_data.invalidate_lock"); k.isInode(inode) {
		lock.Guards, lock.File = observe.GuardsPages, k.fileOfInode(inode)
		return inode
	}
	if file := k.around(f.mutex, "file.f_pos_lock"); k.isFile(file) {
		lock.Guards, lock.File = observe.GuardsPosition, k.fileOf(file)
		return file
	}
	if mm := k.around(f.rwsem, "mm_struct.mmap_lock"); mm != 0 {
		for _, task := range []uint64{s.task, f.owner, k.follow(mm, "mm_struct.owner")} {
			if k.follow(task, "task_struct.mm") == mm {
				lock.Guards, lock.Process = observe.GuardsAddressSpace, k.thread(task).PID
				return mm
			}
		}
	}
	if sb := k.around(f.mutex, "super_block.s_vfs_rename_mutex"); k.isSuperblock(sb) {
		lock.Guards, lock.File = observe.GuardsRenames, observe.KernelFile{Device: k.device(sb), Path: "/"}
		return sb
	}
	if sb := k.around(f.rwsem, "super_block.s_umount"); k.isSuperblock(sb) {
		lock.Guards, lock.File = observe.GuardsMount, observe.KernelFile{Device: k.device(sb), Path: "/"}
		return sb
	}
	for _, signal := range []uint64{k.around(f.rwsem, "signal_struct.exec_update_lock"), k.around(f.mutex, "signal_struct.cred_guard_mutex")} {
		if task := k.follow(signal, "signal_struct.curr_target"); task != 0 && k.follow(task, "task_struct.signal") == signal {
			lock.Guards, lock.Process = observe.GuardsExec, k.thread(task).PID
			return signal
		}
	}
	for _, address := range []uint64{f.mutex, f.rwsem} {
		if address == 0 || !k.inImage(address) {
			continue
		}
		lock.Guards = observe.GuardsGlobal
		if name, offset := k.memory.Symbol(address + 1); offset == 1 { // only some kernels know the names of variables
			lock.Variable = name
			return 0
		}
	}
	if pipe := k.around(f.mutex, "pipe_inode_info.mutex"); pipe != 0 && lock.Guards == "" {
		for _, file := range k.openFiles(s.task) {
			if k.follow(file, "file.private_data") == pipe && k.fileType(k.follow(file, "file.f_inode")) == typePipe {
				lock.Guards, lock.File = observe.GuardsPipe, k.fileOf(file)
				return pipe
			}
		}
	}
	return 0
}

func (k *Kernel) isInode(address uint64) bool {
	return address != 0 && k.follow(address, "inode.i_data.host") == address
}

func (k *Kernel) isFile(address uint64) bool {
	inode := k.follow(address, "file.f_inode")
	return k.isInode(inode) && k.follow(address, "file.f_path.dentry", "dentry.d_inode") == inode
}

func (k *Kernel) isSuperblock(address uint64) bool {
	return address != 0 && k.follow(address, "super_block.s_root", "dentry.d_sb") == address
}
