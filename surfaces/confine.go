package surfaces

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

// parserHeadroom is the address space that parsing may add to the helper's own.
const parserHeadroom = 1 << 30

// confine takes every capability from the helper, and bounds its memory.
func confine() error {
	data, err := procfile.Root.Read("/proc/self/statm", nil, 256)
	if err != nil {
		return err
	}
	first, _, _ := strings.Cut(string(data), " ")
	pages, err := strconv.ParseUint(first, 10, 64)
	if err != nil {
		return err
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_AS, &limit); err != nil {
		return err
	}
	size := min(limit.Cur, pages*uint64(os.Getpagesize())+parserHeadroom)
	if err := unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: size, Max: size}); err != nil {
		return fmt.Errorf("setrlimit: %w", err)
	}
	// Capabilities belong to a thread. psx reaches every one, also with cgo, where the runtime cannot.
	// Without no_new_privs, root would get them back at exec.
	if _, _, errno := psx.Syscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return fmt.Errorf("prctl: %w", errno)
	}
	header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none[0])), 0); errno != 0 {
		return fmt.Errorf("capset: %w", errno)
	}
	return nil
}
