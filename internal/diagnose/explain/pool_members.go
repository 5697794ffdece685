package explain

import (
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// several names some holders. Threads of one process that its runtime has no names for are named together.
func (t *explainer) several(holders []waits.Actor) string {
	var tids []string
	for _, a := range holders {
		n := t.Analysis.Node(a.PID)
		if a.PID != holders[0].PID || a.TID == 0 || n == nil || n.TaskOf(a) == nil || n.TaskOf(a).Name != "" {
			return t.list(holders, t.Last.Wakers.Missing, "and")
		}
		tids = append(tids, strconv.Itoa(a.TID))
	}
	if missing := t.Last.Wakers.Missing; missing > 0 {
		tids = append(tids, strconv.Itoa(missing)+" more")
	}
	return "threads " + enumerate(tids, "and") + " of " + t.actor(holders[0].Process())
}

// membersDo says what those do who have the members of an exhausted pool.
func (t *explainer) membersDo(holders []waits.Actor) string {
	const mostNamed = 3
	if o, _ := t.Last.Resource.(waits.Object); o.State != observe.TaskBorrows {
		return ""
	}
	var wanted []string
	for _, a := range holders {
		n := t.Analysis.Node(a.PID)
		if n == nil || len(n.WaitsOf(a)) == 0 {
			continue
		}
		if step := (diagnose.Step{Wait: n.WaitsOf(a)[0], Waiter: a}); step.Role == waits.Housekeeping { // it is not idle, as it has a member
			wanted = add(wanted, "another thread"+t.wait(step).in())
		} else if step.Wants > waits.Time {
			wanted = add(wanted, t.phraseOf(step).resource+t.wait(step).in())
		}
	}
	if len(wanted) == 0 && slices.Contains(holders, t.Doing.Waiter) {
		return "; " + t.actor(t.Doing.Waiter) + " " + t.instead()
	}
	if len(wanted) > mostNamed {
		wanted = append(wanted[:mostNamed], strconv.Itoa(len(wanted)-mostNamed)+" more")
	}
	return around("; they wait for ", enumerate(wanted, "and"), "")
}

// poolBetween names an exhausted pool that the chain goes through, on to what the holders of its members wait for.
func (t *explainer) poolBetween() string {
	for _, step := range t.Chain {
		if o, _ := step.Resource.(waits.Object); o.State == observe.TaskBorrows && step.Wait != t.Last.Wait && t.Cycle == nil {
			return "; behind that, " + t.phraseOf(step).cause
		}
	}
	return ""
}
