package surfaces

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// Now reads the clocks by which the kernel counts timeouts.
func Now() observe.Clock {
	var monotonic unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic) // every kernel has it
	return observe.Clock{Monotonic: time.Duration(monotonic.Nano()), Wall: time.Duration(time.Now().UnixNano())}
}
