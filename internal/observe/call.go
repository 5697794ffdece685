package observe

// Call is where a blocked thread entered the kernel.
type Call struct {
	Known  bool   // false while the thread runs
	Number int    // negative outside a system call, as in a page fault
	Name   string // empty outside a system call
	Compat bool   // the thread is 32-bit
	Args   [6]uint64
	SP, PC uint64
}

// Signature has a letter for each argument of a call that can block: f for the descriptor that it
// works on, p for the path, and a dot for any other. It is empty for other calls, whose registers
// are not recorded as they may hold anything.
func (c Call) Signature() string {
	switch c.Name {
	case "close", "fsync", "fdatasync", "syncfs", "fchdir":
		return "f"
	case "flock", "ftruncate", "fstat", "fstat64", "fstatfs", "fchmod", "shutdown", "setns":
		return "f."
	case "read", "write", "readv", "writev", "ioctl", "fcntl", "fcntl64", "lseek", "getdents", "getdents64", "accept",
		"connect", "sendmsg", "recvmsg", "readahead", "fchown", "finit_module":
		return "f.."
	case "pread64", "pwrite64", "accept4", "sendfile", "sendmmsg", "fallocate", "sync_file_range", "fadvise64",
		"epoll_wait", "tee", "vmsplice", "fgetxattr":
		return "f..."
	case "preadv", "pwritev", "recvmmsg", "mq_timedsend", "mq_timedreceive":
		return "f...."
	case "preadv2", "pwritev2", "sendto", "recvfrom", "splice", "copy_file_range", "epoll_pwait", "epoll_pwait2", "io_uring_enter":
		return "f....."
	case "mmap", "mmap2":
		return "....f."
	case "chdir", "unlink", "rmdir":
		return "p"
	case "stat", "lstat", "statfs", "access", "mkdir", "creat", "truncate", "rename", "chmod", "umount2":
		return "p."
	case "open", "execve", "readlink", "chown", "listxattr":
		return "p.."
	case "getxattr", "lgetxattr":
		return "p..."
	case "unlinkat", "mkdirat", "faccessat", "fchmodat":
		return ".p."
	case "openat", "openat2", "newfstatat", "readlinkat", "renameat", "faccessat2", "utimensat":
		return ".p.."
	case "statx", "renameat2", "execveat", "fchownat", "mount":
		return ".p..."
	case "exit", "exit_group", "brk":
		return "."
	case "nanosleep", "rt_sigsuspend", "munmap", "clone3":
		return ".."
	case "poll", "msync", "madvise", "mprotect", "semop", "waitpid":
		return "..."
	case "wait4", "clock_nanosleep", "rt_sigtimedwait", "semtimedop", "msgsnd":
		return "...."
	case "select", "_newselect", "ppoll", "ppoll_time64", "waitid", "clone", "msgrcv", "io_getevents":
		return "....."
	case "futex", "futex_time64", "pselect6", "pselect6_time64":
		return "......"
	}
	return ""
}

func (c Call) arg(role byte) (uint64, bool) {
	for i, letter := range []byte(c.Signature()) {
		if letter == role {
			return c.Args[i], true
		}
	}
	return 0, false
}

// FD returns the descriptor that the call works on.
func (c Call) FD() (int, bool) {
	const mapAnonymous = 0x20
	value, ok := c.arg('f')
	if (c.Name == "mmap" || c.Name == "mmap2") && c.Args[3]&mapAnonymous != 0 {
		return 0, false
	}
	return int(int32(value)), ok && int32(value) >= 0
}

// PathAddr returns the address of the path that the call works on.
func (c Call) PathAddr() (uint64, bool) {
	addr, ok := c.arg('p')
	return addr, ok && addr != 0
}
