package explain

import (
	"cmp"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	"github.com/procwitness/procwitness/internal/observe"
)

// The words for the waits that a runtime tells of.
var taskWords = map[kinds.Situation]func(*kinds.Wait) phrase{
	kinds.TaskLocked: func(w *kinds.Wait) phrase {
		p := taskPhrase(w, "held by")
		p.one, p.many = "holds "+w.Object, "hold "+w.Object
		switch {
		case w.Task.Wait.Abandoned:
			p.cause += ", whose holder has ended"
		case w.Task.Wait.Elsewhere:
			p.cause += ", which no backend is seen to hold"
		case w.Doubt == kinds.DoubtCandidates:
			p.relation = "may be held by"
			fallthrough
		default:
			p.cause += ", whose holder " + w.Name + " does not record"
		}
		return p
	},
	kinds.TaskAwaits: func(w *kinds.Wait) phrase {
		p := taskPhrase(w, "owed by")
		p.one, p.many = "has not finished it", "have not finished it"
		if w.Task.Wait.Certainty == observe.Candidates {
			p.relation, p.cause = "may depend on", p.cause+", and no task is seen that would end the wait"
		} else {
			p.cause += ", and nothing is left that could give it"
		}
		return p
	},
	kinds.TaskLost: func(w *kinds.Wait) phrase {
		p := taskPhrase(w, "not in the hands of")
		p.one, p.many = "has no work", "have no work"
		p.cause += ", and no worker has that work: it was lost, as when a worker dies"
		return p
	},
	kinds.TaskJoins: func(w *kinds.Wait) phrase {
		p := taskPhrase(w, "namely")
		p.one, p.many = "has not ended", "have not ended"
		return p
	},
	kinds.TaskUnknown: func(w *kinds.Wait) phrase {
		p := taskPhrase(w, "")
		p.cause += ", which may be a wait for work"
		p.probe, p.shows = collectAgain(w), "If it has not moved then, though there was work for it, it is stuck."
		return p
	},
	kinds.TaskAsleep: func(w *kinds.Wait) phrase {
		return phrase{
			action: "sleeps", resource: "until a time", cause: taskSubject(w, "sleeps", "sleep") + calledFrom(w) + ", between rounds of work or between tries",
			probe: collectAgain(w) + " --timeout 3m", shows: "It watches the calls that follow the sleep, and names any that fails.",
		}
	},
}

func taskPhrase(w *kinds.Wait, relation string) phrase {
	what := cmp.Or(w.Object, "something in "+w.Name)
	return phrase{
		action: "waits for", resource: what, relation: relation,
		cause:     taskSubject(w, "waits", "wait") + calledFrom(w) + " for " + what + around(" (for ", lasted(w.For), " or more)"),
		falsifier: "The runtime's own dump shows another holder, or none.",
	}
}

// taskSubject begins a sentence about the waiters of a task's wait.
func taskSubject(w *kinds.Wait, one, many string) string {
	switch count := waiters(w); {
	case count > 1 && len(w.Threads) == 0:
		return plural(count, "task") + " " + many
	case count == 1 && w.Task.Name != "":
		return w.Task.Name + " " + one
	}
	return threads(w, one, many)
}

func waiters(w *kinds.Wait) int {
	if len(w.Threads) == 0 && w.Task != nil {
		return 1 + w.Task.Alike
	}
	return len(w.Threads)
}

// where names the function of the program in which a wait's first waiter is, with its file and line if a runtime
// gives them.
func where(w *kinds.Wait) string {
	switch {
	case w.Task != nil && len(w.Task.Frames) > 0:
		return sourcePlace(w.Task.OwnFrame())
	case len(w.Threads) > 0:
		if frame, found := kinds.ProgramSource(w.Of, w.Threads[0].UserStack); found {
			return sourcePlace(frame)
		}
		return kinds.ProgramFunction(w.Threads[0].UserStack)
	}
	return ""
}

func sourcePlace(f observe.SourceFrame) string { return evidence.SourceFrame(f).String() }

func calledFrom(w *kinds.Wait) string { return around(" in ", where(w), "") }
