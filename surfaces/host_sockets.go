package surfaces

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/sockdiag"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxHostSockets caps the sockets that one pass over the host's network namespaces returns.
const maxHostSockets = 1 << 14

// SocketMark is a socket, and a number that changes when work is taken out of it.
type SocketMark struct{ Inode, Mark uint64 }

// HostSockets lists, in every network namespace, the sockets on a port, or with 0 those that have work in them.
func (r *Reader) HostSockets(ctx context.Context, port int) (sockets []SocketMark, reading observe.Reading) {
	end := stopwatch(observe.Queues, "sock_diag")
	outcome := sweep(ctx, r, hostSocketsJob, observe.Queues, sweepRequest[int]{Options: port}, func() func(SocketMark) {
		return func(s SocketMark) { sockets = append(sockets, s) }
	}, func(int) {})
	reading = end(someDenied(outcome))
	observe.SetFacts(&reading, count{len(sockets)})
	return sockets, reading
}

// someDenied eases a pass that was refused some processes, as even root is by a security module. What was found
// is sound all the same.
func someDenied(outcome observe.Outcome) observe.Outcome {
	if outcome.Status == evidence.StatusPermissionDenied {
		return observe.Fail(evidence.StatusTruncated, "some_denied", "not every process could be searched: "+outcome.Detail)
	}
	return outcome
}

var hostSocketsJob = helper.Job[sweepRequest[int], SocketMark]{Name: "host_sockets", Run: func(req sweepRequest[int], out *helper.Stream[SocketMark]) error {
	own, err := procfile.Root.Link("/proc/self/ns/net")
	if err != nil {
		return err
	}
	seen, sent := map[string]bool{}, 0
	send := func(s observe.Socket) {
		if sent++; sent <= maxHostSockets {
			out.Send(SocketMark{s.Inode, mix(s.Inode, s.TCP.BytesRecv, s.TCP.BytesAcked)})
		}
	}
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		if len(seen) >= maxNetNamespaces || sent > maxHostSockets {
			return errEnough
		}
		return inNetNamespace(dir, own, seen, func() { out.Begin(helper.Step{PID: pid}) }, func(conn *sockdiag.Conn) error {
			if req.Options != 0 {
				return conn.OnPort(uint16(req.Options), send)
			}
			return conn.Pending(send)
		})
	})
}}

type socketOwner struct {
	PID   int
	Inode uint64
}

// Owners returns the processes that have each of some sockets open. It reads only the links of descriptors.
func (r *Reader) Owners(ctx context.Context, sockets []SocketMark) (owners map[uint64][]int, outcome observe.Outcome) {
	owners = map[uint64][]int{}
	for _, s := range sockets {
		owners[s.Inode] = nil
	}
	if len(owners) == 0 {
		return owners, observe.OK
	}
	request := sweepRequest[[]uint64]{Options: slices.Sorted(maps.Keys(owners))}
	return owners, someDenied(sweep(ctx, r, ownersJob, observe.Queues, request, func() func(socketOwner) {
		return func(o socketOwner) { owners[o.Inode] = append(owners[o.Inode], o.PID) }
	}, func(int) {}))
}

var ownersJob = helper.Job[sweepRequest[[]uint64], socketOwner]{Name: "owners", Run: func(req sweepRequest[[]uint64], out *helper.Stream[socketOwner]) error {
	wanted, left := map[string]uint64{}, maxSearchedDescriptors
	for _, inode := range req.Options {
		wanted["socket:["+strconv.FormatUint(inode, 10)+"]"] = inode
	}
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		if left <= 0 {
			return errEnough
		}
		fds, err := dir.Numbers("fd", maxSearchedPerProcess)
		for _, fd := range fds {
			out.Begin(helper.Step{PID: pid})
			if link, _ := dir.Link("fd/" + strconv.Itoa(fd)); wanted[link] != 0 { // one that cannot be read is not one of them
				out.Send(socketOwner{pid, wanted[link]})
			}
		}
		if left -= len(fds); errors.Is(err, procfile.ErrTooLong) {
			return truncated("only some of the descriptors of PID " + strconv.Itoa(pid) + " were searched")
		}
		return err
	})
}}
