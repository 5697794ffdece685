package explain

import (
	"fmt"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
)

// The words for pipes, sockets and terminals.
var streamWords = map[kinds.Situation]func(*kinds.Wait) phrase{
	kinds.PipeEmpty: emptyPipeWords,
	kinds.PipeFull:  fullPipeWords,
	kinds.FIFOFull: func(w *kinds.Wait) phrase {
		p := fullPipeWords(w)
		p.cause = "it writes to a full FIFO that no other process reads"
		return p
	},
	kinds.FIFOUnopened: func(w *kinds.Wait) phrase {
		return phrase{
			action: doing(w) + ", no other end yet", resource: object(w, "a FIFO"),
			cause: "it opens a FIFO whose other end no process has opened", falsifier: "A process has the other end of the FIFO open.",
		}
	},
	kinds.SocketEmpty: emptySocketWords,
	kinds.SocketHeld: func(w *kinds.Wait) phrase {
		const rest = " read all that was sent, and may be holding the answer back on purpose"
		p := emptySocketWords(w)
		p.one, p.many = "has"+rest, "have"+rest
		return p
	},
	kinds.SocketUnread: func(w *kinds.Wait) phrase {
		return socketWords(w, plural(w.Count, "byte")+" unread at the other end", "has not read the request", "have not read the request", "has not read the request")
	},
	kinds.SocketUnaccepted: func(w *kinds.Wait) phrase {
		return socketWords(w, "not accepted yet", "listens there and has not accepted the connection",
			"listen there and have not accepted the connection", "has not accepted the connection")
	},
	kinds.Connecting: func(w *kinds.Wait) phrase {
		return socketWords(w, "not connected yet", "listens there and accepts no connection", "listen there and accept no connection", "does not accept the connection")
	},
	kinds.SocketLossy: func(w *kinds.Wait) phrase {
		return socketWords(w, plural(w.Count, "retransmission"), "has the other end, and packets to it are lost",
			"have the other end, and packets to them are lost", "acknowledges nothing: it is down, or packets are lost")
	},
	kinds.SocketFull: func(w *kinds.Wait) phrase { return fullSocketWords(w, "") },
	kinds.ZeroWindow: func(w *kinds.Wait) phrase { return fullSocketWords(w, ", zero window") },
	kinds.AwaitsRequest: func(w *kinds.Wait) phrase {
		return socketWords(w, "no request", "is a client that sends nothing", "are clients that send nothing", "sends nothing")
	},
	kinds.Prompt: func(w *kinds.Wait) phrase {
		return phrase{
			action: doing(w) + ", nobody types", resource: terminalName(w), relation: "master side is",
			cause: "it waits at a prompt on the terminal " + w.Object + ", where nobody types",
			steps: []string{"Answer the prompt on " + w.Object + ". To keep it from coming, run the program with its option for unattended use."},
		}
	},
	kinds.TerminalFull: func(w *kinds.Wait) phrase {
		return phrase{
			action: doing(w) + ", terminal is full", resource: terminalName(w), relation: "master side is",
			cause: "the terminal " + w.Object + " takes no more output",
			steps: []string{"Press Ctrl-Q in that terminal. If that does not help, the program behind it, such as sshd or tmux, is not reading."},
		}
	},
	kinds.AwaitsOutput: func(w *kinds.Wait) phrase {
		return masterWords(w, "no output", "has the terminal "+w.Object+" and writes nothing", "have the terminal "+w.Object+" and write nothing")
	},
	kinds.TerminalOrphaned: func(w *kinds.Wait) phrase {
		rest := " the terminal " + w.Object + " open, though its session has ended"
		return masterWords(w, "no end of file", "keeps"+rest, "keep"+rest)
	},
	kinds.TerminalUnread: func(w *kinds.Wait) phrase {
		return masterWords(w, "terminal is full", "has the terminal "+w.Object+" and is not reading", "have the terminal "+w.Object+" and are not reading")
	},
}

func emptyPipeWords(w *kinds.Wait) phrase {
	return phrase{
		action: doing(w) + ", pipe is empty", resource: object(w, "a pipe"), relation: "written by",
		one: "has the pipe open and writes nothing", many: "have the pipe open and write nothing",
		cause: "it reads from a pipe whose writer could not be found", falsifier: "The thread's descriptor is not a pipe.",
	}
}

func fullPipeWords(w *kinds.Wait) phrase {
	return phrase{
		action: doing(w) + ", pipe is full", resource: object(w, "a pipe"), relation: "read by",
		one: "is not reading from a full pipe", many: "are not reading from a full pipe",
		cause: "it writes to a full pipe whose reader could not be found", falsifier: "The thread's descriptor is not a pipe.",
	}
}

// socketWords words a wait on a socket. peer says what one that was not found does.
func socketWords(w *kinds.Wait, remark, one, many, peer string) phrase {
	p := phrase{
		action: doing(w) + ", " + remark, resource: object(w, "a socket"), relation: "peer is", one: one, many: many,
		cause: "its peer " + around("", w.Place, " ") + peer, falsifier: "The thread's descriptor is not a socket.",
	}
	if w.IsTask() {
		p.action = plural(max(w.Limit, 1), "request") + " on, " + remark
	}
	if s, leaves := w.Leaves(); leaves {
		p.steps = []string{"The other end is not on this host. On the host of " + s.Remote + ": " + PeerCommand(connectionOf(w.Of.PID, s))}
	} else if w.Name == "tcp" && len(w.Holders) == 0 {
		p.steps = []string{"The other end was not found. Look at the process behind " + w.Place + "."}
	}
	if w.Name == "tcp" && len(w.Holders) == 0 && w.FD >= 0 {
		p.steps = append(p.steps, fmt.Sprintf("To keep the connection's counters: procwitness collect --connection %d:%d", w.Of.PID, w.FD))
	}
	return p
}

func emptySocketWords(w *kinds.Wait) phrase {
	if w.Posture == graph.Expects {
		remark := "no answer" + around(" for ", lasted(w.For), "")
		return socketWords(w, remark, "has the request and has not answered", "have the request and have not answered", "has not answered")
	}
	return socketWords(w, "nothing to read", "has the other end and sends nothing", "have the other end and send nothing", "sends nothing")
}

func fullSocketWords(w *kinds.Wait, more string) phrase {
	return socketWords(w, plural(w.Count, "byte")+" queued"+more, "has the other end and is not reading", "have the other end and are not reading", "does not read")
}

func terminalName(w *kinds.Wait) string { return object(w, "a terminal") }

func masterWords(w *kinds.Wait, remark, one, many string) phrase {
	return phrase{
		action: doing(w) + ", " + remark, resource: "the master side of " + w.Object, relation: "opened by", one: one, many: many,
		cause: "it waits for the terminal " + w.Object + ", whose other side could not be found",
	}
}
