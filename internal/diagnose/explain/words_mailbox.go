package explain

import (
	"fmt"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

func mailboxWords(m waits.Mailbox) phrase {
	unread := plural(m.Owner.Queued, "message") + " unread"
	frame, _ := known.ApplicationFrame(m.Owner)
	return phrase{
		action: "fills, " + unread, resource: "the mailbox of " + m.Owner.Name, relation: "read by",
		one:   "leaves " + unread + " in its mailbox",
		cause: m.Owner.Name + " has " + unread + " in its mailbox" + around(", and waits in ", sourcePlace(frame), ""),
	}
}

// mailboxes names the longest mailbox of the tasks in a chain, unless the verdict is about that.
func (t *explainer) mailboxes() string {
	const worthTelling = 10
	if _, told := t.Last.Resource.(waits.Mailbox); told {
		return ""
	}
	name, longest := "", worthTelling-1
	for _, step := range t.Chain {
		for _, a := range append([]waits.Actor{step.Waiter}, step.Wakers.Actors...) {
			if task := step.Of.TaskOf(a); a.PID == step.Of.PID && task != nil && task.Queued > longest {
				name, longest = task.Name, task.Queued
			}
		}
	}
	return around("; ", name, fmt.Sprintf(" has %d messages in its mailbox", longest))
}
