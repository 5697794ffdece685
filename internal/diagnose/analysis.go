// Package diagnose follows the waits of any set of seed processes to their roots, and judges them.
//
// It is a pure function of what was read. Where it lacks something, Wants says so, and the collector reads that and asks
// again. It asks four questions, each in one place: package waits says what each actor wants and who is owed something,
// package graph who can be woken, and package progress what has moved. The judge draws the verdict from their answers,
// and package explain words it.
package diagnose

import (
	"maps"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// Analysis is the verdicts on a world, as far as that has been read.
type Analysis struct {
	*waits.Survey
	progress map[*waits.Wait]progress.Result
	verdicts map[observe.Seed]*Verdict
	// oneBranch has a wait for the end or the output of several processes go by the one that leads, and leave out the others.
	oneBranch bool
}

// Analyse prepares to judge the seeds of a world.
func Analyse(w *observe.World) *Analysis { return AnalyseWithout(w, "") }

// AnalyseWithout is Analyse with one rule switched off, to show that the tests notice.
func AnalyseWithout(w *observe.World, rule string) *Analysis {
	spans := waits.Spans{Thrash: progress.ThrashSpan, Garbage: progress.GarbageSpan, Busy: progress.BusySpan}
	return &Analysis{Survey: waits.New(w, spans, rule), progress: map[*waits.Wait]progress.Result{}, verdicts: map[observe.Seed]*Verdict{}}
}

// ForCause returns the analysis that gives a seed's root cause. A parent can wait for children that are stuck for
// unrelated reasons. Its verdict names them all, but it must not join their causes into one.
func (a *Analysis) ForCause(seed observe.Seed) *Analysis {
	if !a.Verdict(seed).branches {
		return a
	}
	return &Analysis{Survey: a.Survey, progress: a.progress, verdicts: map[observe.Seed]*Verdict{}, oneBranch: true}
}

// Progress returns what the looks say of a wait.
func (a *Analysis) Progress(w *waits.Wait) progress.Result {
	r, known := a.progress[w]
	if !known {
		r = progress.Of(a.Survey, w)
		a.progress[w] = r
	}
	return r
}

// Related returns the other processes that belong in a seed's bundle, in order of PID.
func (a *Analysis) Related(seed observe.Seed) []int {
	related := map[int]bool{}
	if len(a.World.Seeds) == 1 { // all was read for its sake
		for pid := range a.World.Processes {
			related[pid] = true
		}
	}
	v := a.Verdict(seed)
	for _, n := range v.Reach {
		if v.involves(n) {
			related[n.PID] = true
		}
	}
	delete(related, seed.PID)
	return slices.Sorted(maps.Keys(related))
}

// MostTelling returns the seed whose verdict says most, of several that share the socket that was asked about. Those
// that only inherited it have nothing to do with the wait.
func (a *Analysis) MostTelling() observe.Seed {
	weight := func(seed observe.Seed) (weight int) {
		v := a.Verdict(seed)
		for _, yes := range []bool{v.Asked, len(v.Chain) > 1, len(v.Culprits) > 0} {
			if weight *= 2; yes {
				weight++
			}
		}
		return weight<<8 + len(v.Chain)
	}
	return slices.MaxFunc(a.World.Seeds, func(x, y observe.Seed) int { return weight(x) - weight(y) })
}

func add[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list[:len(list):len(list)], item)
		}
	}
	return list
}
