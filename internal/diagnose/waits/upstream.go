package waits

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// upstreams finds what an event loop has asked others for. A connection that is only kept for later, or a stream that
// needs no answer, looks like a request too. So one that its peer has read counts only for a request that the process
// itself has been sent.
func upstreams(v view) (found []*Wait) {
	if !v.p.Has(func(w *Wait) bool { return w.Loop && w.IsSource() || w.Wants == Nothing }) {
		return nil
	}
	for _, s := range v.sockets() {
		reader := v.p.ReaderOf(s.Inode)
		if s.Listening || s.Accepted || s.Datagram || v.talksToItself(s) || reader != nil && reader.ID().Number == s.Inode {
			continue
		}
		full := s.SendQ > 0 && s.TCP.ZeroWindow
		w := v.socketWait(observe.Descriptor{FD: -1, Inode: s.Inode, Target: fmt.Sprintf("socket:[%d]", s.Inode)}, s, full)
		if w.Loop = true; w.Wants == Answer || w.Wants == Output {
			found = append(found, v.ofProcess(w).as(Optional))
		} else if w.Wants.Needs() {
			found = append(found, v.ofProcess(w).as(Foreground))
		}
	}
	for fd := range v.p.Descriptors {
		// It also reads what its children write.
		if d := v.p.Descriptors[fd]; fd != 0 && d.IsPipe() && v.p.ReaderOf(d.Inode) != nil && v.p.ReaderOf(d.Inode).ID().Number != d.Inode &&
			!v.p.opens(d.Inode, otherEnd(d, false)) {
			found = append(found, v.ofProcess(v.pipeWait(d, false)).as(Optional))
		}
	}
	for _, w := range found {
		// A session ends with its command's output. A server may collect the output of orphans for as long as it runs.
		if w.Fault == Outlived && (!v.IsSession(v.p) || len(v.children()) > 0) {
			w.Fault = NoFault
		}
	}
	slices.SortStableFunc(found, func(x, y *Wait) int { return cmp.Compare(x.ID().Number, y.ID().Number) })
	return foldConnections(found)
}

// DoubtRelayed is for the clients of a relay that have something unread.
const DoubtRelayed Doubt = "relayed"

// relayed finds the clients to which a bus or a broker may have passed a request on. Any client may leave messages
// unread, so these are only candidates.
func relayed(v view) []*Wait {
	var w *Wait
	for _, s := range v.sockets() {
		if reader := v.p.ReaderOf(s.Inode); !s.Accepted || s.PeerRecvQ == 0 || reader == nil || !reader.Loop || v.talksToItself(s) {
			continue
		}
		if w == nil {
			w = v.ofProcess(v.wait(Answer, Connection{Name: SocketName("", s), Socket: s, State: NotRead})).cite(observe.Sockets)
			w.as(Optional).guess(DoubtRelayed).Loop = true
		}
		w.Stamp.Count += uint64(s.PeerRecvQ)
		v.search(w, observe.FileKey{Inode: s.Peer}, observe.Descriptor.IsSocket)
	}
	if w == nil {
		return nil
	}
	return w.one()
}
