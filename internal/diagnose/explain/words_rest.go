package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
)

// The words for waits that may be rest. Each cause follows "cannot tell:", and so begins with its subject.
var restWords = map[kinds.Situation]func(*kinds.Wait) phrase{
	kinds.HiddenTasks: func(w *kinds.Wait) phrase {
		dump := dumpOf(w)
		return phrase{
			action: "has", resource: dump.tasks + " that were not read",
			cause: "it runs on " + w.Name + ", whose " + dump.tasks + " can be stuck while its threads look idle",
			probe: dump.command, shows: "It shows where each of them waits.",
		}
	},
	kinds.HiddenLock: func(w *kinds.Wait) phrase {
		return phrase{
			resource: "a lock or a queue of " + w.Name,
			cause:    threads(w, "waits", "wait") + " inside " + w.Name + ", where a wait for a lock looks like a wait for work",
			probe:    dumpOf(w).command, shows: "It shows the line at which each thread waits.",
		}
	},
	kinds.UnknownFutex: func(w *kinds.Wait) phrase {
		return onStack(w, "a lock or a queue", threads(w, "waits", "wait")+" on a futex"+calledFrom(w)+", which may be a lock or a queue of work")
	},
	kinds.AwaitsWakeUp: func(w *kinds.Wait) phrase {
		return onStack(w, "another thread", threads(w, "waits", "wait")+calledFrom(w)+" to be woken, and no thread waits for work from outside")
	},
	kinds.TakesTurns: func(w *kinds.Wait) phrase {
		return onStack(w, "its turn", threads(w, "waits", "wait")+" for a turn at a queue, and no thread waits for work from outside")
	},
	kinds.UnreadSet: func(w *kinds.Wait) phrase {
		p := phrase{resource: "(on what is not known)", cause: threads(w, "waits", "wait") + " in " + doing(w) + " on descriptors that could not be read"}
		p.probe, p.shows = "sudo "+collectAgain(w)+" --surface-timeout 10s --timeout 40s", "It names the descriptors."
		return p
	},
	kinds.AwaitsDatagram: func(w *kinds.Wait) phrase {
		return phrase{
			cause: threads(w, "waits", "wait") + " on the UDP socket " + w.Object + ", for a client or for an answer",
			probe: fmt.Sprintf("timeout 30 tcpdump -ni any udp port %d", portOf(w.Object)), shows: "It shows whom the process asks, if anyone.",
		}
	},
	kinds.Asleep: func(w *kinds.Wait) phrase {
		return phrase{
			resource: "until a time", cause: threads(w, "sleeps", "sleep") + calledFrom(w) + ", between rounds of work or between tries",
			shows: "It watches the calls that follow the sleep, and names any that fails.",
		}
	},
	kinds.Ticks: func(w *kinds.Wait) phrase {
		return onStack(w, "until a time", threads(w, "wakes and sleeps", "wake and sleep")+" again"+calledFrom(w)+" with no other call, and may be waiting for a flag or a lock in memory")
	},
	kinds.Polls: func(w *kinds.Wait) phrase {
		result := ""
		if w.Err != 0 {
			result = ", which fails with " + errorWords(w.Err)
		}
		return phrase{
			action: "polls with " + w.Call + result, resource: object(w, "between sleeps"),
			cause: "it wakes, calls " + w.Call + around(" on ", w.Object, "") + result + ", and sleeps again, so it may be waiting for that to change",
			probe: collectAgain(w), shows: "If it makes the same call then, and nothing is meant to change what it checks, it is stuck.",
		}
	},
	kinds.CommandFails: func(w *kinds.Wait) phrase {
		name, last := cmp.Or(w.Name, "a command"), ""
		if w.Err != 0 {
			last = fmt.Sprintf(" after %s on %s failed with %s", w.Call, w.Object, errorWords(w.Err))
		}
		return phrase{
			action: "runs", resource: name + " in a loop",
			cause: fmt.Sprintf("it runs %s in a loop, and that exits with status %d%s", name, w.Count, last),
			probe: collectAgain(w), shows: "If the command still fails then, the loop is waiting for it to succeed.",
		}
	},
	kinds.Unknown: func(w *kinds.Wait) phrase {
		p := phrase{
			resource: object(w, cmp.Or(around("(in ", w.Frame, ")"), "(on what is not known)")),
			cause:    "it is in a wait that procwitness does not know; see its stack",
			probe:    "procwitness scan --state all",
			shows:    "Threads with the same kernel stack share the cause, and one further along the same code may be the holder.",
		}
		if w.Frame != "" {
			p.cause = "it waits in " + w.Frame + around(" on ", w.Object, "") + ", which procwitness does not know; see its stack"
		} else if w.Call == "" {
			p.cause = "what it waits for could not be read"
		}
		return p
	},
}

func onStack(w *kinds.Wait, resource, cause string) phrase {
	return phrase{
		resource: resource, cause: cause,
		probe: fmt.Sprintf("gdb -batch -p %d -ex 'thread apply all bt full'", w.Of.PID),
		shows: "It stops the process for a moment, and shows what each thread is waiting for.",
	}
}

// threads begins a sentence about the threads of a wait.
func threads(w *kinds.Wait, one, many string) string {
	switch {
	case len(w.Threads) > 1:
		return plural(len(w.Threads), "thread") + " " + many
	case len(w.Threads) == 1 && len(w.Of.Threads) > 1:
		return fmt.Sprintf("thread %d %s", w.Threads[0].TID, one)
	}
	return "it " + one
}

// dump is how a runtime shows its own threads or tasks.
type dump struct{ tasks, command string }

func dumpOf(w *kinds.Wait) dump {
	known := map[string]dump{
		"Go":      {"goroutines", "dlv attach PID, then: goroutines -t"},
		"Java":    {"locks and tasks", "jstack PID"},
		"Python":  {"threads", "py-spy dump --nonblocking --pid PID"},
		"asyncio": {"tasks", "python -m asyncio ps PID"},
		"Ruby":    {"threads", "rbspy snapshot --nonblocking --pid PID"},
		".NET":    {"tasks", "dotnet-stack report --process-id PID"},
	}
	found := cmp.Or(known[w.Name], dump{"tasks", "gdb -batch -p PID -ex 'thread apply all bt'"})
	found.command = strings.Replace(found.command, "PID", strconv.Itoa(w.Of.PID), 1)
	return found
}

func portOf(address string) uint16 {
	parsed, _ := netip.ParseAddrPort(address) // the kernel's own
	return parsed.Port()
}
