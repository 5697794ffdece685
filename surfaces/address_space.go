package surfaces

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

var addressSpaceSource = source{
	id: observe.AddressSpace, from: "/proc/PID/pagemap", blocks: execLock, whyEmpty: "held_not_read",
	jobs: []helper.Servable{addressSpaceJob},
	read: func(rd *read) observe.Outcome {
		result := run(rd, addressSpaceJob, helper.Call[bool, bool]{Each: func(bool) {}})
		if len(result.Files) > 0 {
			rd.target.pin.AddressSpace = result.Files[0]
		}
		return result.Outcome
	},
}

// HoldAddressSpace gives the pin a handle on the process's memory, by which the recheck sees an exec.
// Opening it takes the exec lock, so this is also where a stuck exec costs its one timeout.
func (r *Reader) HoldAddressSpace(ctx context.Context, w *observe.World, t *Target) {
	if _, none := t.noUserSide(); !none {
		r.Read(ctx, w, t, observe.Need{Surface: observe.AddressSpace})
	}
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
