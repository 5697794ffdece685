package explain

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// restWords words the waits that lead to no other actor.
func restWords(w wait) phrase {
	switch r := w.Resource.(type) {
	case waits.Listener:
		switch w.Wants {
		case waits.WakeUp:
			return phrase{
				action: "listens on, no thread accepts", resource: r.Name, cause: "it listens on " + r.Name + ", and no thread waits for a client there",
				probe: collectAgain(w), shows: "Once a client has connected, it is either served or stays in the queue.",
			}
		case waits.Data:
			return phrase{
				resource: r.Name, cause: w.subject("waits", "wait") + w.in() + " on the UDP socket " + r.Name + ", for a client or for an answer",
				probe: "timeout 30 tcpdump -ni any udp port " + r.Name[strings.LastIndex(r.Name, ":")+1:], shows: "It shows whom the process asks, if anyone.",
			}
		default:
			return phrase{resource: "clients on " + r.Name}
		}
	case waits.Timer:
		return phrase{
			action: "sleeps", resource: "until a time", cause: w.subject("sleeps", "sleep") + w.in() + ", between rounds of work or between tries",
			shows: "It watches the calls that follow the sleep, and names any that fails.",
		}
	case waits.Signal:
		if w.Task != nil && w.Task.Wait.State == observe.TaskAwaitsEnd {
			return phrase{resource: cmp.Or(w.Task.Wait.What, "the end of the program")}
		}
		return phrase{resource: "a signal"}
	case waits.Events:
		return phrase{resource: "events" + around(" on ", r.Name, "")}
	case waits.HiddenTasks:
		dump := dumpOf(r.Runtime, w.Of.PID)
		return phrase{
			action: "has", resource: dump.tasks + " that were not read",
			cause: "it runs on " + r.Runtime + ", whose " + dump.tasks + " were not read, and can be stuck while its threads look idle",
			probe: dump.command, shows: "It shows where each of them waits.",
		}
	case waits.Unread:
		return unreadWords(w, r)
	}
	return phrase{}
}

func unreadWords(w wait, u waits.Unread) phrase {
	if u.Set {
		return phrase{
			resource: "(on what is not known)", cause: w.subject("waits", "wait") + " in " + doing(w.Wait) + " on descriptors that could not be read",
			probe: "sudo " + collectAgain(w) + " --surface-timeout 10s --timeout 40s", shows: "It names the descriptors.",
		}
	}
	p := phrase{
		resource: w.named(u.Name, cmp.Or(around("(in ", w.Frame, ")"), "(on what is not known)")),
		cause:    fmt.Sprintf("%s in %s%s, which procwitness does not know; see its stack", w.subject("waits", "wait"), cmp.Or(w.Frame, w.Call), around(" on ", u.Name, "")),
		probe:    "procwitness scan --state all",
		shows:    "Threads with the same kernel stack share the cause, and one further along the same code may be the holder.",
	}
	if w.Frame+w.Call == "" {
		p.cause = "what it waits for could not be read"
	}
	return p
}

// dump is how a runtime shows its own threads or tasks.
type dump struct{ tasks, command string }

func dumpOf(runtime string, pid int) dump {
	known := map[string]dump{
		"Go":      {"goroutines", "dlv attach PID, then: goroutines -t"},
		"Java":    {"locks and tasks", "jstack PID"},
		"Python":  {"threads", "py-spy dump --nonblocking --pid PID"},
		"asyncio": {"tasks", "python -m asyncio ps PID"},
		"Ruby":    {"threads", "rbspy snapshot --nonblocking --pid PID"},
		".NET":    {"tasks", "dotnet-stack report --process-id PID"},
	}
	found := cmp.Or(known[runtime], dump{"tasks", "gdb -batch -p PID -ex 'thread apply all bt'"})
	found.command = strings.Replace(found.command, "PID", strconv.Itoa(pid), 1)
	return found
}
