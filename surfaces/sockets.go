package surfaces

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/sockdiag"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxNetNamespaces caps the namespaces in which the other end of a TCP connection is looked for.
const maxNetNamespaces = 256

type socketsRequest struct {
	Inodes []uint64
	// Abroad looks for other ends in the host's other network namespaces even if the sockets are a server's.
	Abroad bool
}

var socketsSource = source{
	id: observe.Sockets, from: "sock_diag", whyEmpty: "other_protocol", jobs: []helper.Servable{socketsJob}, read: readSockets,
}

// readSockets reads every socket that a process is known to have open, and finds their other ends.
func readSockets(rd *read) observe.Outcome {
	t, request := rd.target, socketsRequest{}
	t.Sockets = map[uint64]observe.Socket{}
	for _, d := range t.Descriptors {
		if d.IsSocket() {
			t.Sockets[d.Inode] = observe.Socket{Inode: d.Inode}
		}
	}
	for i := range t.Threads {
		if fd, ok := t.Threads[i].Call.FD(); ok && t.Descriptors[fd].IsSocket() {
			request.Abroad = true
		}
	}
	request.Inodes = slices.Sorted(maps.Keys(t.Sockets))
	found, outcome := rd.findSockets(rd.ctx, t, observe.Sockets, request)
	for _, s := range found {
		t.Sockets[s.Inode], rd.out.Artifact = s, appendSocket(rd.out.Artifact, s)
	}
	return outcome
}

func (r *Reader) findSockets(ctx context.Context, t *Target, surface string, request socketsRequest) (found []observe.Socket, outcome observe.Outcome) {
	outcome = ask(ctx, r, t, 0, socketsJob, helper.Call[socketsRequest, observe.Socket]{
		Surface: surface, Request: request, Each: func(s observe.Socket) { found = append(found, s) },
	}).Outcome
	return found, outcome
}

func appendSocket(text []byte, s observe.Socket) []byte {
	return fmt.Appendf(text, "%d\t%s\t%s\t%s\t%s\trecv_q=%d send_q=%d peer=%d peer_recv_q=%d zero_window=%t retransmits=%d\n",
		s.Inode, s.Protocol, s.State, cell(s.Local), cell(s.Remote), s.RecvQ, s.SendQ, s.Peer, s.PeerRecvQ, s.TCP.ZeroWindow, s.TCP.Retransmits)
}

var socketsJob = helper.Job[socketsRequest, observe.Socket]{Name: "sockets", Run: func(req socketsRequest, out *helper.Stream[observe.Socket]) error {
	wanted, found := map[uint64]bool{}, map[uint64]observe.Socket{}
	for _, inode := range req.Inodes {
		wanted[inode] = true
	}
	own, err := procfile.Root.Link("/proc/self/ns/net")
	if err != nil {
		return err
	}
	progress := func() { out.Begin(helper.Step{Path: "sock_diag"}) }
	find := func(conn *sockdiag.Conn) error { return conn.Find(wanted, found) }
	seen := map[string]bool{}
	err = inNetNamespace(out.Dir(0), own, seen, progress, find)
	// A socket stays in the namespace that it was made in, as one from socket activation does.
	if self, openErr := procfile.Root.Open("/proc/self"); openErr == nil {
		if len(found) < len(wanted) {
			_ = inNetNamespace(self, own, maps.Clone(seen), progress, find) // the first answer is the one to report
		}
		self.Close()
	}
	if req.Abroad || !slices.ContainsFunc(slices.Collect(maps.Values(found)), func(s observe.Socket) bool { return s.Listening }) {
		findAbroad(found, own, seen, out.Begin)
	}
	for _, inode := range slices.Sorted(maps.Keys(found)) {
		out.Send(found[inode])
	}
	return err
}}

// inNetNamespace calls use in the network namespace of a process, unless that one has been seen.
func inNetNamespace(dir procfile.Dir, own string, seen map[string]bool, progress func(), use func(*sockdiag.Conn) error) error {
	name, err := dir.Link("ns/net")
	if err != nil || seen[name] {
		return err
	}
	seen[name] = true
	namespace := 0 // entering a namespace takes privilege, even one's own
	if name != own {
		if namespace, err = dir.OpenFD("ns/net", unix.O_RDONLY); err != nil {
			return err
		}
		defer unix.Close(namespace)
	}
	conn, err := sockdiag.Dial(namespace, progress)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

// findAbroad finds the ends of TCP connections that lead into another container. Where it fails, the
// peer is reported as not on this host as far as is known, which is also the usual case.
func findAbroad(found map[uint64]observe.Socket, own string, seen map[string]bool, begin func(helper.Step)) {
	var open []uint64
	for inode, s := range found {
		if remote, err := netip.ParseAddrPort(s.Remote); err == nil && s.Protocol == "tcp" && s.Peer == 0 && !remote.Addr().IsLoopback() {
			open = append(open, inode)
		}
	}
	_ = eachProcess(sweepRequest[bool]{}, begin, func(dir procfile.Dir, _ int) error {
		if len(open) == 0 || len(seen) >= maxNetNamespaces {
			return errEnough
		}
		return inNetNamespace(dir, own, seen, func() {}, func(conn *sockdiag.Conn) error {
			open = slices.DeleteFunc(open, func(inode uint64) bool {
				found[inode] = conn.Join(found[inode])
				return found[inode].Peer != 0
			})
			return nil
		})
	})
}
