package explain

import (
	"fmt"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
)

// The words for what a server owes its clients.
var serverWords = map[kinds.Situation]func(*kinds.Wait) phrase{
	kinds.Unaccepted: func(w *kinds.Wait) phrase {
		p := queueWords(w, plural(w.Count, "connection")+" not accepted")
		p.one, p.many = "does not accept them", "do not accept them"
		return p
	},
	kinds.Unread: func(w *kinds.Wait) phrase {
		what := plural(w.Count, "connection") + " with a request unread"
		if s := w.Of.Sockets[w.Resource.ID]; s.Datagram || w.Object != s.Protocol+" "+s.Local {
			what = plural(int(s.RecvQ), "byte") + " unread"
		}
		p := queueWords(w, what)
		p.one, p.many = "does not read them", "do not read them"
		return p
	},
	kinds.Unanswered: func(w *kinds.Wait) phrase {
		p := queueWords(w, plural(w.Count, "request")+" read and not answered")
		p.one, p.many = "has not answered", "have not answered"
		p.probe, p.shows = collectAgain(w), "If the same requests are older then, and no client expects to wait so long, they are stuck."
		return p
	},
	kinds.SendsNothing: func(w *kinds.Wait) phrase {
		p := queueWords(w, "carried nothing")
		p.action = "has" + strings.TrimPrefix(p.action, "serves")
		p.probe, p.shows = collectAgain(w), "It says what else the process waits for."
		return p
	},
	kinds.Flows: func(w *kinds.Wait) phrase {
		return phrase{action: "has, data flows", resource: w.Object, cause: w.Object + " carried data while it was read", probe: collectAgain(w)}
	},
	kinds.NotAccepting: func(w *kinds.Wait) phrase {
		return phrase{
			action: "listens on, no thread accepts", cause: "it listens on " + w.Object + ", and no thread waits for a client there",
			relation: "child is", probe: collectAgain(w), shows: "Once a client has connected, it is either served or stays in the queue.",
		}
	},
	kinds.DescriptorLimit: func(w *kinds.Wait) phrase {
		return phrase{
			action: "is at", resource: fmt.Sprintf("its limit of %d descriptors", w.Limit),
			cause: fmt.Sprintf("it has %d descriptors open and its limit is %d, so it can open and accept nothing", w.Count, w.Limit),
			steps: []string{fmt.Sprintf("See in process.fds what it keeps open. To buy time: prlimit --pid %d --nofile=%d", w.Of.PID, 2*w.Limit)},
		}
	},
	kinds.Supervises: func(w *kinds.Wait) phrase {
		p := phrase{
			action: "supervises", resource: "its children", relation: "child is", one: "is its worker", many: "are its workers",
			cause: "its children serve, and may have threads that are stuck",
			shows: "It says what each thread of that child waits for.",
		}
		if len(w.Holders) > 0 {
			p.probe = fmt.Sprint("procwitness collect ", w.Holders[0].Process.PID)
		}
		return p
	},
	kinds.Downstream: emptyPipeWords,
}

func queueWords(w *kinds.Wait, what string) phrase {
	what += around(" for ", lasted(w.For), "")
	return phrase{action: "serves, " + what, resource: w.Object, relation: "served by", cause: w.Object + " has " + what}
}

func collectAgain(w *kinds.Wait) string { return fmt.Sprint("procwitness collect ", w.Of.PID) }
