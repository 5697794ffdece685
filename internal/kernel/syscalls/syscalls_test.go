package syscalls

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestName(t *testing.T) {
	for number, want := range map[int]string{
		unix.SYS_READ: "read", unix.SYS_FUTEX: "futex", unix.SYS_NEWFSTATAT: "newfstatat", unix.SYS_EPOLL_PWAIT2: "epoll_pwait2",
		400: "syscall_400", 5000: "syscall_5000", -1: "",
	} {
		if got := Name(number, false); got != want {
			t.Errorf("%d is %q, want %q", number, got, want)
		}
	}
	if got := Name(240, true); got != "futex" { // the same on i386 and arm
		t.Errorf("32-bit 240 is %q", got)
	}
}
