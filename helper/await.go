package helper

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// await returns once done reports true. It asks each time that fd becomes readable, or at intervals if
// fd cannot be polled, and closes fd.
//
// A wait that may never end must not be a blocking system call. In Go 1.26 a goroutine that enters one
// just as the runtime stops the world holds up the whole program until the call returns.
func await(fd int, done func() bool) {
	if fd >= 0 {
		_ = unix.SetNonblock(fd, true) // which is what makes os.NewFile use the poller
		file := os.NewFile(uintptr(fd), "await")
		defer file.Close()
		if conn, err := file.SyscallConn(); err == nil && conn.Read(func(uintptr) bool { return done() }) == nil {
			return
		}
	}
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		time.Sleep(pause)
	}
}
