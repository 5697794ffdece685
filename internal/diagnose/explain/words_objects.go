package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

func sysVWords(w wait, s waits.SysV) phrase {
	key := ""
	if s.Known {
		key = fmt.Sprintf(" (key %#08x)", s.Key)
	}
	name := fmt.Sprintf("System V semaphore %d of set %d%s", s.Ref.Number(), s.Ref.ID(), key)
	p := phrase{
		resource: name, relation: "last used by", one: "last used " + name, falsifier: "Another process than its last user is the one to end the wait.",
		steps: []string{fmt.Sprintf("To see its state, in the IPC namespace of the process: ipcs -s -i %d", s.Ref.ID())},
	}
	switch {
	case s.Ref.IsQueue():
		name = fmt.Sprintf("System V queue %d%s", s.Ref.ID(), key)
		p.resource, p.relation, p.one = "a message on "+name, "last read by", "last read "+name
		if p.steps = []string{fmt.Sprintf("To see its state, in the IPC namespace of the process: ipcs -q -i %d", s.Ref.ID())}; w.Wants == waits.Room {
			p.resource, p.one = "room in "+name, fmt.Sprintf("last read %s, which is full with %s", name, plural(int(s.Value), "message"))
		}
	case w.Wants == waits.Share:
		p.relation, p.one = "taken by", "has taken "+name
	case s.Op.ForZero:
		p.resource += " to reach 0"
	}
	switch p.cause = w.subject("waits", "wait") + w.in() + " for " + p.resource; {
	case !s.Known, w.Wants == waits.Work:
	case s.UserGone:
		p.cause += fmt.Sprintf("; its last user, PID %d, has exited", s.LastUser)
	case s.LastUser == w.Of.PID:
		p.cause += "; it is the last user itself"
	case s.UsedAt == 0 && s.Ref.IsQueue():
		p.cause += ", which nobody has read yet"
	case s.LastUser != 0:
		p.cause += fmt.Sprintf("; its last user is PID %d", s.LastUser)
	}
	return p
}

func messageQueueWords(w wait, q waits.MessageQueue) phrase {
	name := "the message queue " + q.Name
	if w.Wants != waits.Room {
		return phrase{resource: "a message on " + name}
	}
	return phrase{
		action: doing(w.Wait) + ", queue is full", resource: name, relation: "read by", one: "does not read " + name, many: "do not read " + name,
		cause: w.subject("waits", "wait") + w.in() + " for room in " + name + ", which no other process has open to read",
	}
}

// uringOpcodes are those that can wait for a descriptor, from linux/io_uring.h.
var uringOpcodes = map[int]string{
	1: "readv", 2: "writev", 4: "read", 5: "write", 6: "poll", 9: "sendmsg", 10: "recvmsg", 13: "accept", 16: "connect",
	22: "read", 23: "write", 26: "send", 27: "recv", 47: "send", 48: "sendmsg", 49: "read",
}

func completionWords(c waits.Completion) phrase {
	counts := map[string]int{}
	for _, opcode := range c.Polling {
		counts[cmp.Or(uringOpcodes[opcode], fmt.Sprint("of opcode ", opcode))]++
	}
	var flying []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		flying = append(flying, fmt.Sprint(counts[name], " ", name))
	}
	if others := c.InFlight() - len(c.Polling); others > 0 {
		flying = append(flying, plural(others, "request")+" for a disk or a time")
	}
	if len(flying) == 0 && c.Completed > c.Submitted { // a request that completes many times hides the count
		return phrase{resource: "a completion of an io_uring"}
	}
	return phrase{resource: "a completion of an io_uring with " + cmp.Or(enumerate(flying, "and"), "nothing") + " in flight"}
}

func userFaultWords(w wait) phrase {
	const name = "a page of a userfaultfd"
	p := phrase{
		action: "page fault", resource: name, relation: "handled by", one: "has the userfaultfd, and has not provided the page",
		many: "have the userfaultfd, and have not provided the page", cause: w.subject("waits", "wait") + w.in() + " for " + name + ", which no other process has open",
		falsifier: "Another process handles the faults of this one.",
	}
	if w.Wakers.Unknown {
		p.cause = w.subject("waits", "wait") + w.in() + " for " + name + ", whose handler could not be found"
	}
	return p
}
