package collector

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// maxPorts caps a range of ports, as each costs a search of every network namespace.
const maxPorts = 16

// ends names a connection: by a descriptor, or by the addresses of which one is at its other end.
type ends struct {
	fd    int
	peers []netip.AddrPort
}

// parseConnection reads PID:FD, ADDRESS:PORT or ADDRESS:PORT-PORT.
func parseConnection(text string) (pid int, e ends, err error) {
	left, right, _ := strings.Cut(text, ":")
	p, err1 := strconv.ParseUint(left, 10, 31)
	f, err2 := strconv.ParseUint(right, 10, 31)
	if err1 == nil && err2 == nil && p != 0 {
		return int(p), ends{fd: int(f)}, nil
	}
	first, last, isRange := strings.Cut(text, "-")
	peer, err1 := parsePeer(first)
	to, err2 := strconv.ParseUint(last, 10, 16)
	if !isRange {
		to, err2 = uint64(peer.Port()), nil
	}
	if err1 != nil || err2 != nil || to < uint64(peer.Port()) || to-uint64(peer.Port()) >= maxPorts {
		return 0, e, invalid(fmt.Sprintf("a connection is PID:FD, as in 812:7, or its peer's ADDRESS:PORT, with up to %d ports as in 10.0.0.7:80-89, not %.60q", maxPorts, text))
	}
	for port := uint64(peer.Port()); port <= to; port++ {
		e.peers = append(e.peers, netip.AddrPortFrom(peer.Addr(), uint16(port)))
	}
	return 0, e, nil
}

// findConnection returns, of the TCP connections to some peers, the one with the most queued, or else the latest to send.
func (j *job) findConnection(reader *surfaces.Reader, peers []netip.AddrPort) (pid int, inode uint64, outcome observe.Outcome) {
	outcome = observe.OK
	var best observe.Socket
	for _, peer := range peers {
		sockets, owners, searched := j.findPeer(reader, Request{Peer: peer.String()})
		if outcome.IsOK() {
			outcome = searched
		}
		for _, s := range sockets {
			busier := cmp.Or(cmp.Compare(s.SendQ, best.SendQ), cmp.Compare(best.TCP.LastSendMS, s.TCP.LastSendMS)) > 0
			if s.Protocol == "tcp" && !s.Listening && (pid == 0 || busier) {
				best, pid = s, slices.Min(owners[s.Inode])
			}
		}
	}
	return pid, best.Inode, outcome
}

// connection collects a TCP connection, with the process that has it open as a related one.
func (j *job) connection(request Request) (*evidence.Bundle, error) {
	pid, e, err := parseConnection(request.Connection)
	if err != nil {
		return nil, err
	}
	a := j.newAssembly(j.host.Subject)
	session, reader := j.newReader()
	defer func() { a.addLeaks(session.Close()) }()
	selector, again := "connection="+request.Connection, "procwitness collect --connection "+explain.Quote(request.Connection)
	unread := func(reading observe.Reading) (*evidence.Bundle, error) { // without its addresses there is no stream to be the subject
		a.addSurface(reading)
		a.finish()
		a.setUniverse(selector, new(1), 0, reading.Outcome, observe.Connection)
		explain.ConcludeWith(evidence.KindUnclassified, "The connection "+request.Connection+" could not be read: "+reading.Detail, again, a.bundle)
		return a.bundle, nil
	}
	c := surfaces.Connection{Reading: observe.Reading{ID: observe.Connection, Source: "sock_diag", Outcome: observe.OK}}
	what, problem := fmt.Sprintf("descriptor %d of PID %d", e.fd, pid), ""
	if e.peers != nil {
		what = "the connection to " + request.Connection
		if pid, c.Inode, c.Reading.Outcome = j.findConnection(reader, e.peers); pid == 0 && !c.Reading.Usable() {
			return unread(c.Reading)
		} else if pid == 0 {
			return nil, noTarget("no process that could be searched has a TCP connection to " + request.Connection)
		}
	}
	pin, err := j.pin(pid, request.ExpectStartTicks)
	if pin == nil {
		return nil, err
	}
	defer pin.Close()
	if err != nil {
		return a.unidentified(pin.Process, observe.OutcomeOf(err)), nil
	}
	target := reader.Target(j.reading, pin)
	defer target.Close()
	if e.peers == nil {
		c.Inode, c.Reading.Outcome, problem = reader.SocketAt(j.reading, target, e.fd)
	}
	if c.Inode != 0 {
		c, problem = reader.Connection(j.reading, target, c.Inode)
	}
	if problem != "" {
		return nil, noTarget(what + " " + text.Escape(problem))
	}
	b, p, listed := a.bundle, pin.Process, []surfaces.Listed{listedOf(pin.Process.Identity)}
	if c.Reading.IsOK() {
		listed = append(listed, j.nameEnds(reader, &c, p, b)...)
		observe.SetFacts(&c.Reading, c.Facts)
	}
	pin.Recheck(j.closing, nil)
	if p.Raced && c.Reading.IsOK() { // the descriptor may have been another program's
		c.Reading.Outcome = p.Readings.Outcome(observe.Recheck)
	}
	owner := evidence.Related{Process: processOf(p.Identity), BootID: j.host.Subject.BootID, Recheck: p.Readings.Outcome(observe.Recheck).Status}
	b.Related = slices.Insert(b.Related, 0, owner)
	a.addReadings(p, "@"+strconv.Itoa(pid))
	j.name(listed)
	a.addContainers(&j.names, nil)
	if !c.Reading.IsOK() {
		return unread(c.Reading)
	}
	a.addSurface(c.Reading)
	a.finish()
	// A socket's cookie is never reused within one boot, as its addresses and its inode are.
	b.Subject = evidence.Subject{
		Kind: evidence.SubjectNetworkStream, Source: c.Local, Destination: c.Remote, Protocol: c.Protocol,
		FlowID: fmt.Sprintf("%s/%x", j.host.Subject.BootID, c.Cookie),
	}
	a.setUniverse(selector, new(1), 1, observe.OK, observe.Connection)
	explain.ConcludeConnection(c.Socket, c.Facts, again, b)
	return b, nil
}

// nameEnds finds the other processes that have either end open, and adds them to the bundle as related ones.
func (j *job) nameEnds(reader *surfaces.Reader, c *surfaces.Connection, owner *observe.Process, b *evidence.Bundle) (listed []surfaces.Listed) {
	holderOf := func(p evidence.Process) evidence.Holder {
		return evidence.Holder{PID: p.PID, StartTicks: p.StartTicks, Name: p.Name}
	}
	own := processOf(owner.Identity)
	known := map[int]evidence.Holder{own.PID: holderOf(own)}
	marks := []observe.SocketMark{{Inode: c.Inode}}
	if c.Peer != 0 {
		marks = append(marks, observe.SocketMark{Inode: c.Peer})
	}
	owners, _ := reader.Owners(j.reading, marks) // a process that may not be searched is not named
	name := func(pids []int) (holders []evidence.Holder) {
		pids = slices.Compact(slices.Sorted(slices.Values(pids)))
		for _, pid := range pids[:min(len(pids), maxSharers)] {
			if _, isKnown := known[pid]; !isKnown {
				pin, err := j.pin(pid, nil)
				if pin == nil {
					continue
				}
				if err == nil {
					pin.Recheck(j.closing, nil)
				}
				if p := pin.Process; err == nil && p.Readings.Outcome(observe.Recheck).IsOK() {
					process := processOf(p.Identity)
					known[pid], listed = holderOf(process), append(listed, listedOf(p.Identity))
					b.Related = append(b.Related, evidence.Related{Process: process, BootID: j.host.Subject.BootID, Recheck: evidence.StatusOK})
				}
				pin.Close()
			}
			if holder, isKnown := known[pid]; isKnown {
				holders = append(holders, holder)
			}
		}
		return holders
	}
	c.Facts.Owners, c.Facts.Peers = name(append(owners[c.Inode], own.PID)), name(owners[c.Peer])
	return listed
}
