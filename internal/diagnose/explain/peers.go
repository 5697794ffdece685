package explain

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// maxPending caps the connections from other hosts that a bundle lists.
const maxPending = 128

// Peers returns the connections that join a seed's verdict to other hosts, and whether there are any. asked is the
// socket by which the seed was found, if it was.
func Peers(a *diagnose.Analysis, seed observe.Seed, asked observe.Socket) (facts evidence.PeersFacts, found bool) {
	v := a.Verdict(seed)
	if v.Node == nil {
		return facts, false
	}
	if v.Asked {
		facts.Asked = new(connectionOf(seed.PID, asked))
	}
	facts.Awaited = awaited(v)
	for _, inode := range slices.Sorted(maps.Keys(v.Node.Sockets)) {
		s := v.Node.Sockets[inode]
		for _, ends := range s.Queued {
			facts.Pending = append(facts.Pending, evidence.Connection{
				PID: seed.PID, Protocol: s.Protocol, Local: ends.Local, Remote: ends.Remote, Accepted: true,
			})
		}
		if s.LeavesHost() && (s.OwesAnswer() || s.RecvQ > 0) {
			facts.Pending = append(facts.Pending, connectionOf(seed.PID, s))
		}
	}
	facts.Pending = facts.Pending[:min(len(facts.Pending), maxPending)]
	return facts, facts.Asked != nil || facts.Awaited != nil || len(facts.Pending) > 0
}

func awaited(v *diagnose.Verdict) *evidence.Connection {
	if v.Last.Wait == nil || v.Outcome < diagnose.CannotTell {
		return nil
	}
	if s, leaves := v.Last.Leaves(); leaves {
		return new(connectionOf(v.Last.Of.PID, s))
	}
	return nil
}

func connectionOf(pid int, s observe.Socket) evidence.Connection {
	return evidence.Connection{
		PID: pid, Protocol: s.Protocol, Local: s.Local, Remote: s.Remote, State: s.State, Accepted: s.Accepted,
		TranslatedLocal: s.SeenAs, TranslatedRemote: s.Translated,
		Sent: s.TCP.BytesAcked, Received: s.TCP.BytesRecv,
	}
}

// OtherEnd returns the values of --peer and --port that find the other end of a connection on its own host.
func OtherEnd(c evidence.Connection) (peer string, port int) {
	c.Local, c.Remote = cmp.Or(c.TranslatedLocal, c.Local), cmp.Or(c.TranslatedRemote, c.Remote)
	switch remote, _ := netip.ParseAddrPort(c.Remote); {
	case c.Protocol == "udp" || c.State == "syn_sent": // that host has no connection, only a listener
		return c.Remote, 0
	case c.Accepted: // all the clients of a server have the same peer
		return c.Local, int(remote.Port())
	}
	return c.Local, 0
}

// PeerCommand is the command that goes on from a connection, on the host at its other end.
func PeerCommand(c evidence.Connection) string {
	peer, port := OtherEnd(c)
	command := "procwitness collect --peer " + Quote(peer)
	if port != 0 {
		command += fmt.Sprint(" --port ", port)
	}
	return command
}

// ConcludeChain gives the bundle of a chain across hosts its verdict. last is the bundle of its last hop, and end says
// why it was followed no further.
func ConcludeChain(facts evidence.ChainFacts, last *evidence.Bundle, end observe.Outcome, b *evidence.Bundle) {
	first, final := facts.Hops[0], facts.Hops[len(facts.Hops)-1]
	name := ""
	if i := slices.IndexFunc(first.Processes, func(p evidence.Process) bool { return p.PID == first.PID }); i >= 0 {
		name = first.Processes[i].Name
	}
	var hosts []string
	for _, hop := range facts.Hops {
		hosts = append(hosts, hop.Host)
	}
	d := &evidence.Diagnosis{Kind: last.Diagnosis.Kind, Culprits: final.Culprits, Cycle: last.Diagnosis.Cycle}
	d.Summary = "On " + final.Host + ", " + final.Summary
	if len(hosts) > 1 {
		d.Summary = fmt.Sprintf("%s on %s waits for %s%s. %s", label(name, first.PID), first.Host, final.Host,
			around(", through ", enumerate(hosts[1:len(hosts)-1], "and"), ""), d.Summary)
	}
	if end.IsOK() {
		for _, step := range last.Diagnosis.NextSteps {
			d.NextSteps = append(d.NextSteps, "On "+final.Host+": "+step)
		}
	}
	c := newConclusion(b, "")
	if b.Diagnosis = d; end.IsOK() {
		return
	}
	d.Summary = "Partial: " + d.Summary + ". The chain was followed no further: " + text.Escape(end.Detail)
	c.ask("other_end", "What is at the other end of "+final.Awaited.Local+" -> "+final.Awaited.Remote+"?",
		PeerCommand(*final.Awaited), "On the host of "+final.Awaited.Remote+", its verdict continues the chain.")
}
