package waits

import (
	"cmp"
	"path"
	"slices"
	"syscall"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Command is one that a loop runs until it succeeds.
type Command struct {
	Name   string
	Status int
	// Try is the last call on a file in which it failed, if there is one.
	Try *observe.Try
}

// ID implements Resource.
func (c Command) ID() ID { return ID{Kind: evidence.KindRetry, Name: c.Name} }

// failingCommand finds what a shell does between two runs of sleep(1): it runs a command that fails, or tests a file.
func failingCommand(v view) []*Wait {
	if !v.p.Has(func(w *Wait) bool { return w.Wants == End && w.IsMain() }) && len(v.p.Current) > 1 {
		return nil
	}
	r := v.p.Round(v.p.Main.TID)
	ran := slices.DeleteFunc(slices.Clone(v.p.Watched.Tries), func(try observe.Try) bool { return try.Child == "" })
	slept := map[string]bool{v.p.Name: true} // a child has its parent's name until it runs exec
	for _, try := range ran {
		slept[try.Child] = slept[try.Child] || known.Match(try.Call, sleepCalls...)
	}
	pauses := slices.ContainsFunc(ran, func(try observe.Try) bool { return known.Match(try.Call, sleepCalls...) })
	for _, c := range v.p.Children { // a call is counted only once it has returned
		if p := v.Look.Process(c.PID); len(ran) > 0 && p != nil && len(p.Threads) == 1 && slices.Contains(sleepCalls, p.Threads[0].Call.Name) {
			slept[p.Name], pauses = true, true
		}
	}
	if len(slept) < 2 || !pauses {
		return nil
	}
	ran = slices.DeleteFunc(ran, func(try observe.Try) bool { return slept[try.Child] })
	slices.SortStableFunc(ran, func(x, y observe.Try) int { return cmp.Compare(y.Last, x.Last) })
	var resource Resource
	switch missing := func(try *observe.Try) bool {
		return try.Err == syscall.ENOENT && try.Path != "" && !known.IsProbe(try)
	}; {
	case r.failed != nil && len(ran) > 0:
		command := Command{Name: ran[0].Child, Status: r.failed.Status}
		if i := slices.IndexFunc(ran, func(try observe.Try) bool { return try.Child == command.Name && missing(&try) }); i >= 0 {
			command.Try = &ran[i]
		}
		resource = command
	case r.probe != nil:
		return v.fromWatch(v.probes(r.probe), nil).one()
	case r.Work == nil && len(ran) == 0:
		// It also searches its PATH for the program that sleeps.
		i := slices.IndexFunc(v.p.tries[v.p.Main.TID], func(try *observe.Try) bool { return missing(try) && !slept[path.Base(try.Path)] })
		if i < 0 {
			return nil
		}
		try := v.p.tries[v.p.Main.TID][i]
		resource = Polled{try, try.Path}
	default:
		return nil
	}
	return v.fromWatch(v.wait(Answer, resource).fromOutside(), nil).one()
}
