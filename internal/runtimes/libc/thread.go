package libc

import "runtime"

// ThreadIDOffset is where the structure that a pthread_t points to has the thread's ID.
func ThreadIDOffset(musl bool) uint64 {
	switch arm := runtime.GOARCH == "arm64"; {
	case musl && arm:
		return 0x20
	case musl:
		return 0x30
	case arm:
		return 0xd0
	}
	return 0x2d0
}
