package surfaces

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

// HoldAddressSpace gives the pin a handle on the process's memory, by which the recheck sees an exec.
// Opening it takes the exec lock, so this is also where a stuck exec costs its one timeout.
func (r *Reader) HoldAddressSpace(ctx context.Context, t *Target) {
	if _, none := t.noUserSide(); none {
		return
	}
	end := stopwatch(observe.AddressSpace, t.path("pagemap"))
	result := ask(ctx, r, t, execLock, addressSpaceJob, helper.Call[bool, bool]{Surface: observe.AddressSpace, Each: func(bool) {}})
	if len(result.Files) > 0 {
		t.pin.AddressSpace = result.Files[0]
		result.Outcome = observe.Empty("held_not_read")
	}
	reading := end(result.Outcome)
	attach(&reading, nil, "")
	t.Readings.Put(reading)
}

var addressSpaceJob = helper.Job[bool, bool]{Name: "address_space", Run: func(_ bool, out *helper.Stream[bool]) error {
	fd, err := out.Dir(0).OpenFD("pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	// A process that is stuck in exit has no memory left, and then there is nothing to hold.
	if _, err := unix.Pread(fd, make([]byte, 1), 0); err == nil {
		_ = unix.Close(fd)
		return errNoMemory()
	}
	out.Give(os.NewFile(uintptr(fd), "pagemap"))
	return nil
}}

func errNoMemory() observe.Outcome {
	return observe.Fail(evidence.StatusNotFound, "no_memory", "the process has given up its memory")
}
