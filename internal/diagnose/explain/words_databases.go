package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// endSessionSQL is by the name of the runtime.
var endSessionSQL = map[string]string{"MySQL": "KILL %d", "PostgreSQL": "select pg_terminate_backend(%d)"}

// sessionOf returns the database session that an actor is, or nil.
func (t *explainer) sessionOf(a waits.Actor) *observe.Task {
	n := t.Analysis.Node(a.PID)
	if n == nil {
		return nil
	}
	if a.Whole() { // a server with a process for each session
		a = n.Main
	}
	if task := n.TaskOf(a); task != nil && task.Session.ID != 0 {
		return task
	}
	return nil
}

// waitsForLock reports whether a step is a session's wait for a lock of its database.
func (t *explainer) waitsForLock(step diagnose.Step) bool {
	o, _ := step.Resource.(waits.Object)
	return o.State == observe.TaskLocked && t.sessionOf(step.Waiter) != nil
}

// transactionAge words how long a session's transaction has been open, to follow its state.
func transactionAge(task *observe.Task) string {
	if task == nil {
		return ""
	}
	return around(" (the transaction began ", lasted(task.Session.TransactionAge.Truncate(time.Second)), " ago)")
}

// oneOfSeveral words the state of the session through which the chain goes, where several hold the lock.
func (t *explainer) oneOfSeveral() string {
	if t.Doing.Wait == nil || !t.waitsForLock(t.Last) || t.sessionOf(t.Doing.Waiter) == nil {
		return ""
	}
	return "; " + t.sessionName(t.Doing.Waiter) + " " + t.instead() + t.client()
}

// sessionName names a session by its process, unless that has others.
func (t *explainer) sessionName(a waits.Actor) string {
	if session := t.sessionOf(a); session == nil || session.Main {
		a = a.Process()
	}
	return t.actor(a)
}

// queuedBetween names the statements that wait for a lock themselves, and hold up the first session of the chain.
func (t *explainer) queuedBetween() string {
	const mostNamed = 3
	var names []string
	for i, step := range t.Chain {
		if t.waitsForLock(step) && slices.ContainsFunc(t.Chain[:i], t.waitsForLock) && len(names) < mostNamed {
			names = add(names, around("", t.sessionOf(step.Waiter).Session.Command, " by ")+t.sessionName(step.Waiter))
		}
	}
	return around("; queued between: ", enumerate(names, "and"), "")
}

// endSessions gives the SQL that ends the sessions at the end of the chain, if a step waits for their lock.
func (t *explainer) endSessions(step diagnose.Step) (steps []string) {
	const mostNamed = 3
	if step != t.Last || !t.waitsForLock(step) {
		return nil
	}
	lead := "To free the lock"
	if len(t.Culprits) == 0 {
		lead = "If it cannot be left to finish"
	}
	for _, holder := range t.holdersAtEnd() {
		session, sql := t.sessionOf(holder), endSessionSQL[step.Resource.(waits.Object).Runtime]
		if session != nil && sql != "" && len(steps) < mostNamed {
			steps = append(steps, fmt.Sprintf("%s, end %s. Its transaction is rolled back, and its client loses the connection. In SQL: %s",
				lead, t.actor(holder), fmt.Sprintf(sql, session.Session.ID)))
		}
	}
	return steps
}
