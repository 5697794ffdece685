package explain

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// loopWords words a loop that tries or checks something between its sleeps.
func loopWords(w wait) phrase {
	switch r := w.Resource.(type) {
	case waits.Retry:
		return retryWords(w, r)
	case waits.EndOfFile:
		name := w.named(fmt.Sprintf("descriptor %d, %s", w.FD, r.Name), "")
		return phrase{
			action: "spins with " + r.Try.Call + ", at end of file", resource: name,
			cause:     w.subject("spins", "spin") + w.in() + " on " + name + ", which is at end of file: it calls " + r.Try.Call + " again without a pause",
			falsifier: "The loop does not poll that descriptor.",
		}
	case waits.Command:
		last := ""
		if r.Try != nil {
			last = fmt.Sprintf(" after %s on %s failed with %s", r.Try.Call, r.Try.Path, errorWords(r.Try.Err))
		}
		return phrase{
			action: "runs", resource: r.Name + " in a loop",
			cause: fmt.Sprintf("it runs %s in a loop, and that exits with status %d%s", r.Name, r.Status, last),
			probe: collectAgain(w), shows: "If the command still fails then, the loop is waiting for it to succeed.",
		}
	case waits.Polled:
		if r.Try == nil {
			break
		}
		result := ""
		if r.Try.Err != 0 {
			result = ", which fails with " + errorWords(r.Try.Err)
		}
		return phrase{
			action: "polls with " + r.Try.Call + result, resource: cmp.Or(r.Name, "between sleeps"),
			cause: w.subject("wakes", "wake") + w.in() + ", calls " + r.Try.Call + around(" on ", r.Name, "") + result + ", and sleeps again",
			probe: collectAgain(w), shows: "If it makes the same call then, and nothing is meant to change what it checks, it is stuck.",
		}
	}
	return phrase{
		action: "polls", resource: "its own memory",
		cause: w.subject("wakes and sleeps", "wake and sleep") + " again" + w.in() + " with no other call, and may be waiting for a flag or a lock in memory",
	}
}

func retryWords(w wait, r waits.Retry) phrase {
	p := phrase{
		action: retrying(r.Try), resource: w.named(r.Name, "a system call"),
		cause: fmt.Sprintf("it keeps calling %s%s, which fails with %s", r.Try.Call, around(" on ", r.Name, ""), errorWords(r.Try.Err)) + limitBehind(w, r),
	}
	switch err := r.Try.Err; {
	case r.Try.Call == "connect" && (err == syscall.ECONNREFUSED || err == syscall.ENOENT):
		p.cause += ", as nothing listens there"
	case w.OwnFault:
		p.cause += ", without a pause" + around(", in ", w.where(), "")
	case err == syscall.EPIPE:
		p.cause += ": the pipe has no reader, and SIGPIPE does not end the writer"
	case err == syscall.EADDRINUSE:
		p.relation, p.one, p.many = "bound by", "has the address "+r.Name, "have the address "+r.Name
	case err == syscall.EEXIST:
		p.relation, p.one, p.many = "opened by", "has the lock file "+r.Name+" open", "have the lock file "+r.Name+" open"
		p.falsifier = "The file stays after that process has ended."
		if r.Unopened {
			p.cause += ", and no process has that file open: its maker may have left it behind, or may use it without keeping it open"
		} else {
			p.cause += ", and it is not known who has that file"
		}
	}
	return p
}

// retrying words the call that a loop keeps making.
func retrying(try *observe.Try) string {
	return fmt.Sprintf("retries %s, which failed with %s %s%s", try.Call, errorWords(try.Err), times(try.Count), around(" in its child ", try.Child, ""))
}
