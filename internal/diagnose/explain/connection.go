package explain

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// ConcludeConnection gives the bundle of a TCP connection its verdict.
func ConcludeConnection(s observe.Socket, again string, b *evidence.Bundle) {
	name := waits.SocketName("", s)
	kind, state := evidence.KindSocket, ""
	switch {
	case s.State == "syn_sent":
		state = "is not connected yet: its peer does not answer"
	case s.SendQ > 0 && s.TCP.ZeroWindow:
		state = fmt.Sprintf("is stalled: its peer does not read, and %d bytes are queued behind a zero window", s.SendQ)
	case s.Backlogged:
		state = "is waiting: the server has not accepted it"
	case s.Full && s.RecvQ > 0:
		state = fmt.Sprintf("is stalled: this end is not reading, with %d bytes unread and %d more queued at its peer", s.RecvQ, s.PeerSendQ)
	case s.State == "close_wait" && s.SendQ == 0 && s.RecvQ <= 1: // the FIN counts as a byte
		kind, state = evidence.KindIdle, "was closed by its peer, and is still open at this end"
	case s.TCP.Retransmits > 0:
		state = fmt.Sprintf("is stalled: %d bytes are unacknowledged after %s", s.SendQ, plural(int(s.TCP.Retransmits), "retransmission"))
	case s.SendQ > 0 || s.RecvQ > 0:
		kind, state = evidence.KindRunning, fmt.Sprintf("is %s, with %d bytes to send and %d received and not yet read", s.State, s.SendQ, s.RecvQ)
	case s.AwaitsAnswer() || s.OwesAnswer():
		kind, state = evidence.KindUnclassified, "has nothing queued, and its client has had no answer for "+text.Duration(s.Silence())+"; it may need none"
	default:
		kind, state = evidence.KindIdle, "is "+s.State+", with nothing queued"
	}
	ConcludeWith(kind, name+" "+state, again, b)
	c := newConclusion(b, again)
	c.claim("connection", name+" "+state+".", c.cite(0, observe.Connection), 0, "")
}
