package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// EndOfFile is a descriptor that has nothing more to give, and that a loop keeps asking.
type EndOfFile struct {
	Try  *observe.Try
	Name string
}

// ID implements Resource.
func (e EndOfFile) ID() ID { return ID{Kind: evidence.KindRetry, Name: e.Name} }

// endOfFile finds a thread that does no work, and without a pause reads nothing, or polls a connection that its peer
// has closed.
func endOfFile(v view) []*Wait {
	for i := range v.p.Watched.Tries {
		try := &v.p.Watched.Tries[i]
		t := v.p.Thread(try.TID)
		if t == nil || t.State != 'R' || try.Err != 0 || !v.neverPauses(try) || v.worksBeside(try) {
			continue
		}
		d, basis := v.p.Descriptors[try.FD], Stated
		switch {
		case known.Match(try.Call, "read", "readv", "recvfrom", "recvmsg") && try.Returned == 0:
		case known.Match(try.Call, pollCalls...) && try.Returned >= uint64(try.Count) && len(v.p.tries[try.TID]) == 1:
			d, basis = v.closedByPeer(), Inferred
		default:
			continue
		}
		if d.Target != "" {
			w := v.fromWatch(v.halted(EndOfFile{try, SocketName(d.Target, v.p.Sockets[d.Inode])}), try).infer(basis, "")
			w.Fault, w.OwnFault, w.FD = FailingCall, true, d.FD
			return w.one()
		}
	}
	return nil
}

// worksBeside reports whether a loop gets anything done between its tries. A prompt or a complaint for each is no work.
func (v view) worksBeside(try *observe.Try) bool {
	const promptBytes = 256
	var written uint64
	for _, other := range v.p.tries[try.TID] {
		if isWork(other) {
			return true
		}
		written += bytesWritten(other)
	}
	return written > promptBytes*uint64(try.Count)
}

func (v view) closedByPeer() observe.Descriptor {
	i := slices.IndexFunc(v.sockets(), func(s observe.Socket) bool { return s.State == "close_wait" })
	if i < 0 {
		return observe.Descriptor{}
	}
	return v.p.byInode[v.sockets()[i].Inode][0]
}
