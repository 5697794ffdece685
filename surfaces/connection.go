package surfaces

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/sockdiag"
	"github.com/procwitness/procwitness/internal/observe"
)

// connectionWindow is the time between the two looks at a connection.
const connectionWindow = time.Second

// Connection is a TCP connection at the end of a window.
type Connection struct {
	observe.Socket
	Facts   evidence.ConnectionFacts
	Reading observe.Reading
}

// SocketAt returns the inode of the socket behind a descriptor. If the descriptor is known to be no socket, problem
// says what it is instead.
func (r *Reader) SocketAt(ctx context.Context, t *Target, fd int) (inode uint64, outcome observe.Outcome, problem string) {
	t.Descriptors = map[int]observe.Descriptor{}
	outcome = r.readDescriptors(ctx, t, t.Descriptors, descriptorsRequest{First: []int{fd}})
	switch d, open := t.Descriptors[fd]; {
	case !outcome.IsOK():
		return 0, outcome, ""
	case !open:
		return 0, outcome, "is not open"
	case !d.IsSocket():
		return 0, outcome, "is " + d.Target + ", not a socket"
	default:
		return d.Inode, outcome, ""
	}
}

// Connection looks twice at a TCP connection of a process. If the socket is known to be no such thing, problem says
// what it is instead. One that closes meanwhile has no window.
func (r *Reader) Connection(ctx context.Context, t *Target, inode uint64) (c Connection, problem string) {
	end := stopwatch(observe.Connection, "sock_diag")
	first, outcome := r.lookAtConnection(ctx, t, inode)
	switch {
	case !outcome.IsOK():
		return Connection{Reading: end(outcome)}, ""
	case first.Protocol == "":
		return c, "is a socket that is not connected any more, or not yet, or is not TCP"
	case first.Protocol != "tcp":
		return c, "is a " + first.Protocol + " socket, not a TCP connection"
	case first.Remote == "":
		return c, "listens on " + first.Local + ", and is no connection itself"
	}
	began, pause := time.Now(), connectionWindow
	if deadline, ok := ctx.Deadline(); ok {
		pause = min(pause, time.Until(deadline)/3)
	}
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	c = first
	if second, outcome := r.lookAtConnection(ctx, t, inode); outcome.IsOK() && second.Cookie == first.Cookie {
		c = second
		c.Facts.Window = windowOf(first, second, time.Since(began))
	}
	c.Reading = end(observe.OK)
	c.Reading.Artifact = appendDetails(appendSocket(nil, c.Socket), c.Facts.Details)
	return c, ""
}

func (r *Reader) lookAtConnection(ctx context.Context, t *Target, inode uint64) (c Connection, outcome observe.Outcome) {
	found, outcome := r.findSockets(ctx, t, observe.Connection, socketsRequest{[]uint64{inode}, []uint64{inode}})
	if !outcome.IsOK() || len(found) == 0 {
		return c, outcome
	}
	s := found[0]
	c = Connection{Socket: s, Facts: evidence.ConnectionFacts{
		State: s.State, Inode: s.Inode, Translated: s.Translated, RecvQueue: s.RecvQ, SendQueue: s.SendQ,
		PeerInode: s.Peer, PeerRecvQueue: s.PeerRecvQ, PeerSendQueue: s.PeerSendQ, TCP: s.TCP,
	}}
	if s.Protocol == "tcp" && s.Remote != "" { // no verdict rests on the details, so they may be absent
		_ = ask(ctx, r, t, 0, tcpDetailsJob, helper.Call[uint64, evidence.TCPDetails]{
			Surface: observe.Connection, Request: inode, Each: func(d evidence.TCPDetails) { c.Facts.Details = &d },
		})
	}
	return c, outcome
}

func windowOf(a, b Connection, took time.Duration) *evidence.ConnectionWindow {
	w := &evidence.ConnectionWindow{
		DurationUS: took.Microseconds(), RecvQueueBefore: int64(a.RecvQ), SendQueueBefore: int64(a.SendQ),
		BytesAcked: int64(b.TCP.BytesAcked - a.TCP.BytesAcked), BytesReceived: int64(b.TCP.BytesRecv - a.TCP.BytesRecv),
		Retransmits: int64(b.TCP.TotalRetrans - a.TCP.TotalRetrans),
	}
	if before, after := a.Facts.Details, b.Facts.Details; before != nil && after != nil {
		grew := func(name string) int64 { return after.Info[name] - before.Info[name] }
		w.BusyUS, w.PeerWindowUS, w.SendBufferUS = grew("busy_time"), grew("rwnd_limited"), grew("sndbuf_limited")
	}
	return w
}

func appendDetails(text []byte, d *evidence.TCPDetails) []byte {
	if d == nil {
		return text
	}
	text = fmt.Appendf(text, "congestion=%s options=%s timer=%s timer_ms=%d", cell(d.Congestion), d.Options, cell(d.Timer), d.TimerMS)
	for _, name := range slices.Sorted(maps.Keys(d.Info)) {
		text = fmt.Appendf(text, " %s=%d", name, d.Info[name])
	}
	return append(text, '\n')
}

var tcpDetailsJob = helper.Job[uint64, evidence.TCPDetails]{Name: "tcp_details", Run: func(inode uint64, out *helper.Stream[evidence.TCPDetails]) error {
	own, err := procfile.Root.Link("/proc/self/ns/net")
	if err != nil {
		return err
	}
	progress := func() { out.Begin(helper.Step{Path: "sock_diag"}) }
	return inNetNamespace(out.Dir(0), own, map[string]bool{}, progress, func(conn *sockdiag.Conn) error {
		details, err := conn.Details(inode)
		if details != nil {
			out.Send(*details)
		}
		return err
	})
}}
