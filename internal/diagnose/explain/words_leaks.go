package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// leaked names the places of the subject's tasks that nothing can wake, with the most crowded first.
func (t *explainer) leaked() string {
	const mostNamed = 3
	counts, total := map[string]int{}, 0
	for i := range t.subject.Runtime.Tasks {
		task := &t.subject.Runtime.Tasks[i]
		// A healthy main may wait so that the program does not end.
		if task.Wait.Unreachable && (!task.Main || t.Outcome >= diagnose.Stuck) {
			frame, _ := known.ApplicationFrame(task)
			if frame.Library { // the function that it began in says most
				frame = task.Frames[len(task.Frames)-1]
			}
			counts[sourcePlace(frame)] += 1 + task.Alike
			total += 1 + task.Alike
		}
	}
	if total == 0 || t.Seed.TID != 0 {
		return ""
	}
	places := slices.SortedFunc(maps.Keys(counts), func(x, y string) int { return cmp.Or(counts[y]-counts[x], cmp.Compare(x, y)) })
	text, rest := "; nothing can wake "+plural(total, "goroutine")+" (inferred from the heap)", total
	if len(places) == 1 {
		return text + around(", in ", places[0], "")
	}
	var named []string
	for _, place := range places[:min(len(places), mostNamed)] {
		named, rest = append(named, fmt.Sprint(counts[place], " in ", place)), rest-counts[place]
	}
	if rest > 0 {
		named = append(named, fmt.Sprint(rest, " elsewhere"))
	}
	return text + ": " + enumerate(named, "and")
}

// heldByWaiter says that the one candidate for a lock waits for that lock itself, or gives nothing.
func heldByWaiter(of *waits.Node, wait observe.TaskWait) string {
	if len(wait.Holders) != 1 || wait.Holders[0].PID != 0 || wait.Certainty != observe.Candidates || wait.State != observe.TaskLocked {
		return ""
	}
	holder := of.Runtime.Task(wait.Holders[0].Task)
	if holder == nil || holder.Wait.Object != wait.Object || !slices.Equal(holder.Wait.Holders, wait.Holders) {
		return ""
	}
	frame, _ := known.ApplicationFrame(holder)
	return holder.Name + " waits" + around(" in ", sourcePlace(frame), "") + " for " + holder.Wait.What + " that it seems to hold itself"
}

// selfLocked words a chain that ends at such a lock.
func (t *explainer) selfLocked() string {
	o, _ := t.Last.Resource.(waits.Object)
	if t.Outcome < diagnose.Stuck || t.Last.Of.PID != t.subject.PID {
		return ""
	}
	return around("; root cause: ", heldByWaiter(t.Last.Of, o.TaskWait), "")
}
