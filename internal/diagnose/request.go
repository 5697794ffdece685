package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// ofRequest judges a wait for an answer, or for data, by what those do who would give it.
func (j *judge) ofRequest(step Step, peers []waits.Actor) Finding {
	if _, ofTask := step.Resource.(waits.Object); ofTask {
		return j.ofResult(step, peers)
	}
	inner := j.ofWakers(step, peers, func(a waits.Actor) Finding { return j.ofPeer(step, a) })
	if inner.Outcome == AtRest {
		return resting(AtRest, step)
	}
	f := behind(step, inner)
	f.blameless = f.blameless || j.a.Shared(step.Wait)
	return f
}

// ofResult judges a wait for what other tasks are to do. One that waits for work owes nothing, and if all do, the
// result is lost.
func (j *judge) ofResult(step Step, givers []waits.Actor) Finding {
	owing := slices.DeleteFunc(slices.Clone(givers), func(a waits.Actor) bool {
		n := j.a.Node(a.PID)
		return j.roles[n] != 0 && slices.ContainsFunc(n.WaitsOf(a), func(w *waits.Wait) bool {
			return w.Wants == waits.Work && w.Task != nil && w.Role != waits.Housekeeping && !j.a.Progress(w).Moved &&
				(w.Task.Wait.State == observe.TaskServes || !a.Whole())
		})
	})
	if len(owing) == 0 {
		f := ending(Waiting, step)
		if step.Doubt == waits.DoubtCandidates || step.Wakers.Timer || step.Wakers.Missing > 0 {
			return f
		}
		return blame(f, waits.NothingLeft, step.Waiter.Process())
	}
	f := behind(step, j.ofWakers(step, owing, j.ofWhole))
	switch {
	case f.Outcome == Moving && step.Doubt == waits.DoubtCandidates, f.Outcome == AtRest:
		f.Outcome, f.Last = Waiting, step
	case f.Outcome == Waiting && f.Last.Wants <= waits.WakeUp && f.Last.Of == step.Of:
		f.Last = step
	}
	return f
}

// ofPeer judges the process at the other end of a connection. The finding does not have the wait in its chain yet.
func (j *judge) ofPeer(step Step, peer waits.Actor) Finding {
	n := j.a.Node(peer.PID)
	f := Finding{Outcome: Waiting, Ends: []waits.Actor{peer}}
	if j.roles[n] == 0 {
		f.blameless = true
		return f
	}
	ready := n.ReaderOf(step.Peer.Inode)
	if ready != nil && !ready.Loop && ready != step.Wait { // that thread waits for this end in turn
		if client := j.ofClient(j.stepOf(ready, peer)); client.Outcome > Waiting {
			return client
		}
	}
	if !step.Clients && n.Has(j.passesOutput) {
		if command := j.ofCommand(n); command.Outcome == Moving || command.Outcome >= Waiting && command.Cycle == nil && command.Last.Wants != waits.Output || command.Outcome > Waiting {
			return command
		}
	}
	// Within one tick of the clock, the kernel does not say who spoke last.
	c, _ := step.Resource.(waits.Connection)
	tie := c.Socket.TCP.BytesRecv > 0 && c.Socket.TCP.LastSendMS == c.Socket.TCP.LastRecvMS
	if step.Wants == waits.Data && (ready != nil || hasSource(n) && !tie) { // nothing says that it owes anything
		f.blameless = true
		return f
	}
	var found []Finding
	for _, w := range j.handlers(step, n, ready) {
		found = append(found, j.ofWait(j.stepOf(w, peer)))
	}
	if len(found) > 0 {
		best := slices.MaxFunc(found, func(x, y Finding) int { return slices.Compare(j.rank(x), j.rank(y)) })
		if best.Outcome > Waiting || best.Outcome == Waiting && best.Cycle == nil && best.first().Wants >= waits.End {
			return best
		}
		f.Doing = best.first()
		f.blameless = best.Outcome == Moving
	}
	if ready == nil {
		return f
	}
	// It has read all that was sent, and is ready for more: it may be holding the request on purpose.
	if f.blameless = true; f.Doing.Wait == nil {
		f.Doing = j.stepOf(ready, peer)
		if step.Clients && !j.Asked && dependsOnNothing(n) {
			j.addMaybeIdle(step)
			return Finding{}
		}
	}
	return f
}

// ofCommand judges the command whose output a session passes on.
func (j *judge) ofCommand(session *waits.Node) (best Finding) {
	for _, w := range session.Waits {
		if !j.passesOutput(w) || !j.followed[w] {
			continue
		}
		if f := j.ofWait(j.stepOf(w, waits.Actor{})); j.leads(f, best) {
			best = f
		}
	}
	return best
}

// dependsOnNothing reports whether all that could keep a server from answering is in sight: it has no tasks that were
// not read, and no connections to others, of which it might be waiting for a free one.
func dependsOnNothing(n *waits.Node) bool {
	for _, s := range n.Sockets {
		if s.Protocol == "tcp" && !s.Accepted && !s.Listening || s.Protocol == "unix" && !s.Accepted && !s.Datagram && s.Remote != "" {
			return false
		}
	}
	return !n.Language.Callbacks && !n.Any(unknownWaits)
}
