package explain

import (
	"cmp"
	"fmt"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

func pipeWords(w wait, pipe waits.Pipe) phrase {
	p := phrase{resource: w.named(pipe.Name, "a pipe"), falsifier: "The thread's descriptor is not a pipe."}
	switch {
	case pipe.Unopened:
		p.action, p.resource = doing(w.Wait)+", no other end yet", cmp.Or(pipe.Name, "a FIFO")
		p.cause, p.falsifier = "it opens "+p.resource+", a FIFO whose other end no process has opened", "A process has the other end of the FIFO open."
	case w.Wants == waits.Room:
		p.action, p.relation = doing(w.Wait)+", pipe is full", "read by"
		p.one, p.many = "is not reading from a full pipe", "are not reading from a full pipe"
		if p.cause = "it writes to a full pipe whose reader could not be found"; !w.Wakers.Searched {
			p.cause = "it writes to a full FIFO that no other process reads"
		}
	default:
		p.action, p.relation = doing(w.Wait)+", pipe is empty", "written by"
		p.one, p.many = "has the pipe open and writes nothing", "have the pipe open and write nothing"
		if w.Fault == waits.Outlived {
			const rest = " the pipe open, and outlived the process for which it was made"
			p.one, p.many = "keeps"+rest, "keep"+rest
		}
		if w.Wants == waits.Output {
			p.cause = "it reads from " + p.resource + ", whose writer could not be found"
		}
	}
	return p
}

// connectionDoes has, for each state of a connection, what its one peer does, what several do, and what one does that
// was not found.
var connectionDoes = map[waits.ConnectionState][3]string{
	waits.Silent:     {"has the other end and sends nothing", "have the other end and send nothing", "sends nothing"},
	waits.Unanswered: {"has the request and has not answered", "have the request and have not answered", "has not answered"},
	waits.NotRead:    {"has not read the request", "have not read the request", "has not read the request"},
	waits.NotAccepted: {
		"listens there and has not accepted the connection", "listen there and have not accepted the connection", "has not accepted the connection",
	},
	waits.Connecting: {"listens there and accepts no connection", "listen there and accept no connection", "does not accept the connection"},
	waits.Lossy:      {2: "acknowledges nothing: it is down, or packets are lost"},
	waits.Full:       {"has the other end and is not reading", "have the other end and are not reading", "does not read"},
}

func connectionWords(w wait, c waits.Connection) phrase {
	s, does := c.Socket, connectionDoes[c.State]
	remark := map[waits.ConnectionState]string{
		waits.Silent: "nothing to read", waits.Unanswered: "no answer" + around(" for ", w.age, ""),
		waits.NotRead: plural(int(s.PeerRecvQ), "byte") + " unread at the other end", waits.NotAccepted: "not accepted yet",
		waits.Connecting: "not connected yet", waits.Lossy: plural(int(s.TCP.Retransmits), "retransmission"),
		waits.Full: plural(int(s.SendQ), "byte") + " queued",
	}[c.State]
	switch {
	case c.State == waits.Full && s.TCP.ZeroWindow:
		remark += ", zero window"
	case w.Wants == waits.Work && s.Accepted:
		remark, does = "no request", [3]string{"is a client that sends nothing", "are clients that send nothing", "sends nothing"}
	}
	p := phrase{
		action: doing(w.Wait) + ", " + remark, resource: w.named(c.Name, "a socket"), relation: "peer is", one: does[0], many: does[1],
		cause:     "its peer " + around("", s.Remote, " ") + around("(", s.Translated, ") ") + does[2],
		falsifier: "The thread's descriptor is not a socket.",
	}
	if len(w.Threads) == 0 && w.Task == nil {
		p.action = plural(1+c.More, "request") + " on, " + remark
	} else if w.Call == "" {
		p.action = "waits on, " + remark
	}
	unfound := s.Protocol == "tcp" && len(w.Wakers.Actors) == 0 && s.Peer == 0
	if _, leaves := w.Leaves(); leaves {
		p.steps = []string{"The other end is not on this host. On the host of " + s.Remote + ": " + PeerCommand(connectionOf(w.Of.PID, s))}
	} else if unfound {
		p.steps = []string{"The other end was not found. Look at the process behind " + s.Remote + "."}
	}
	if unfound && w.FD >= 0 {
		p.steps = append(p.steps, fmt.Sprintf("To keep the connection's counters: procwitness collect --connection %d:%d", w.Of.PID, w.FD))
	}
	return p
}

func terminalWords(w wait, t waits.Terminal) phrase {
	p := phrase{resource: w.named(t.Name, "a terminal"), relation: "master side is"}
	remark := "nobody types"
	switch {
	case t.Master:
		remark, p.one, p.many = "no output", "has the terminal "+t.Name+" and writes nothing", "have the terminal "+t.Name+" and write nothing"
		if t.Full {
			remark, p.one, p.many = "terminal is full", "has the terminal "+t.Name+" and is not reading", "have the terminal "+t.Name+" and are not reading"
		} else if rest := " the terminal " + t.Name + " open, though its session has ended"; w.Fault == waits.Outlived {
			remark, p.one, p.many = "no end of file", "keeps"+rest, "keep"+rest
		}
		p.resource, p.relation = "the master side of "+t.Name, "opened by"
		p.cause = "it waits for the terminal " + t.Name + ", whose other side could not be found"
	case t.Full:
		remark, p.cause = "terminal is full", "the terminal "+t.Name+" takes no more output"
		p.steps = []string{"Press Ctrl-Q in that terminal. If that does not help, the program behind it, such as sshd or tmux, is not reading."}
	default:
		p.cause = "it waits" + w.in() + " for a person to type on the terminal " + t.Name
		p.steps = []string{"If that is a prompt, answer it on " + t.Name + ". To keep it from coming, run the program with its option for onListener use."}
	}
	p.action = doing(w.Wait) + ", " + remark
	return p
}

// owedWords words what a server owes its clients.
func owedWords(w wait, o waits.Owed) phrase {
	p, verb := phrase{resource: o.Name, relation: "served by", probe: collectAgain(w)}, "serves, "
	var what string
	switch o.Pending {
	case waits.ToAccept:
		what, p.one, p.many = plural(o.Count, "connection")+" not accepted", "does not accept them", "do not accept them"
	case waits.ToRead:
		what, p.one, p.many = plural(o.Count, "connection")+" with a request unread", "does not read them", "do not read them"
		if o.Socket.Datagram || o.Asked {
			what = plural(int(o.Socket.RecvQ), "byte") + " unread"
		}
	case waits.ToAnswer:
		what, p.one, p.many = plural(o.Count, "request")+" read and not answered", "has not answered", "have not answered"
		p.shows = "If the same requests are older then, and no client expects to wait so long, they are stuck."
	default:
		what, verb, p.one = "carried nothing", "has, ", "sends nothing"
	}
	what += around(" for ", w.age, "")
	p.action, p.cause = verb+what, o.Name+" has "+what
	return p
}
