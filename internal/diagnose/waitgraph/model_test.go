package waitgraph

import (
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{"rapid.seed": "11", "rapid.checks": "3000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

// edges draws up to four processes of up to two threads, each in a wait for any of them or for a stranger.
func edges(t *rapid.T) (all []*Edge) {
	var threads, actors []Actor
	for pid := range rapid.IntRange(1, 4).Draw(t, "processes") {
		process := Process{PID: pid + 1}
		actors = append(actors, Actor{Process: process})
		for tid := range rapid.IntRange(1, 2).Draw(t, "threads") {
			threads = append(threads, Actor{Process: process, TID: tid + 1})
		}
	}
	actors = slices.Concat(actors, threads, []Actor{{Process: Process{PID: 99}}})
	for _, thread := range threads {
		e := &Edge{Waiters: []Actor{thread}, Conduct: Still, Excuse: Toils}
		e.Posture = rapid.SampledFrom([]Posture{Works, Serves, Rests, Listens, Awaits, Expects, Blocked, Locked, Locked, Halted}).Draw(t, "posture")
		switch e.Overall = e.Posture; e.Posture {
		case Works:
			e.Conduct = rapid.SampledFrom([]Conduct{Spins, Toils, Runs}).Draw(t, "conduct")
		case Rests:
			e.Agency = rapid.SampledFrom([]Agency{Free, Housekeeping, Parked}).Draw(t, "agency")
		case Halted:
			e.Fault = OfWaiter
		case Serves:
		default:
			for _, a := range rapid.SliceOfNDistinct(rapid.SampledFrom(actors), 1, 3, rapid.ID).Draw(t, "holders") {
				e.Holders = append(e.Holders, Holder{a, rapid.IntRange(0, 5).Draw(t, "bystander") == 5})
			}
			e.Release = rapid.SampledFrom([]Release{AllHolders, AnyHolder}).Draw(t, "release")
			e.Escape = rapid.SampledFrom([]Escape{NoEscape, NoEscape, NoEscape, ByTimer}).Draw(t, "escape")
			e.Follow = rapid.SampledFrom([]Posture{Listens, Awaits, Expects}).Draw(t, "follow")
			e.Basis = rapid.SampledFrom([]Basis{Stated, Stated, Guessed}).Draw(t, "basis")
			e.Aim = rapid.SampledFrom([]Aim{Obtain, Obtain, Outlive}).Draw(t, "aim")
			e.Missing = rapid.SampledFrom([]int{0, 0, 0, 1}).Draw(t, "missing")
		}
		all = append(all, e)
	}
	return all
}

func partOf(e *Edge, a Actor) bool {
	return e.Process() == a.Process && (a.Whole() || e.Waiters[0] == a)
}

// closed says, straight from the definition, whether the waits of a set keep each other from ever ending.
func closed(all []*Edge, set uint) bool {
	in := func(i int) bool { return set>>i&1 == 1 }
	helpless := func(e *Edge, holder Actor) bool {
		for i, wait := range all {
			if !in(i) || !partOf(wait, holder) || e.Follow >= Expects && wait.Posture < Expects {
				continue
			}
			canAct := false
			for j, other := range all {
				exempt := other.Agency == Parked || other.Agency == Housekeeping && e.Posture >= Blocked && wait.Posture >= Blocked
				canAct = canAct || partOf(other, holder) && !in(j) && !exempt
			}
			if !canAct {
				return true
			}
		}
		return false
	}
	for i, e := range all {
		count := 0
		for _, h := range e.Holders {
			if helpless(e, h.Actor) {
				count++
			}
		}
		needed := 1
		if e.Release == AnyHolder {
			needed = max(1, len(e.Holders)+e.Missing)
		}
		if in(i) && (e.Escape != NoEscape || count < needed) {
			return false
		}
	}
	return true
}

// The model tries every subset of the waits. Those in any closed one are deadlocked.
func TestDeadlocksEqualTheModel(t *testing.T) {
	found := 0
	check(t, func(t *rapid.T) {
		all := edges(t)
		var union uint
		for set := range uint(1) << len(all) {
			if closed(all, set) {
				union |= set
			}
		}
		g := New(all)
		for i, e := range all {
			if want := union>>i&1 == 1; g.Deadlocked(e) != want {
				t.Fatalf("edge %d: deadlocked is %t, want %t", i, !want, want)
			}
		}
		if union != 0 {
			found++
		}
	})
	if found < 100 {
		t.Errorf("only %d graphs had a deadlock, which proves little", found)
	}
}

// reachable returns the actors that can be reached from one through any waits.
func reachable(all []*Edge, from Actor) []Actor {
	found := []Actor{from}
	for i := 0; i < len(found); i++ {
		for _, e := range all {
			for _, h := range e.Holders {
				if partOf(e, found[i]) {
					found = appendNew(found, h.Actor)
				}
			}
		}
	}
	return found
}

func TestBlameHoldsAgainstTheModel(t *testing.T) {
	blames := 0
	check(t, func(t *rapid.T) {
		all := edges(t)
		seed := Actor{Process: all[0].Process()}
		g := New(all)
		trace := g.Trace(seed)
		waits := slices.ContainsFunc(all, func(e *Edge) bool { return partOf(e, seed) && e.Posture >= Listens })
		if waits != (trace.Last != nil) {
			t.Fatalf("the seed waits: %t, and the trace is %+v", waits, trace)
		}
		for i, e := range trace.Chain[min(1, len(trace.Chain)):] {
			if !slices.ContainsFunc(trace.Chain, func(before *Edge) bool { return before.HeldBy(e.Process().PID) }) {
				t.Fatalf("no wait of the chain leads to wait %d", i+1)
			}
		}
		for i, e := range trace.Cycle {
			if next := trace.Cycle[(i+1)%len(trace.Cycle)]; !g.Deadlocked(e) || !e.HeldBy(next.Process().PID) {
				t.Fatalf("the cycle is broken at %d", i)
			}
		}
		for _, culprit := range trace.Culprits {
			blames++
			if !slices.ContainsFunc(reachable(all, seed), func(a Actor) bool { return a.Process == culprit.Process }) {
				t.Fatalf("%v is blamed, and no wait leads to it", culprit)
			}
			own := slices.DeleteFunc(slices.Clone(all), func(e *Edge) bool { return !partOf(e, culprit) })
			if len(own) == 0 {
				t.Fatalf("%v is blamed, and was not seen", culprit)
			}
			if trace.Cycle != nil || trace.Circular || trace.Last.Fault == OfWaiter {
				continue
			}
			if slices.ContainsFunc(own, func(e *Edge) bool { return e.Conduct >= Toils }) {
				t.Fatalf("%v is blamed, and is at work", culprit)
			}
			owes := func(e *Edge) bool { return e.Basis != Guessed && slices.Contains(e.Responsible(), culprit) }
			if !slices.ContainsFunc(trace.Chain, owes) {
				t.Fatalf("%v is blamed, and is only a candidate or a bystander", culprit)
			}
		}
	})
	if blames < 300 {
		t.Errorf("only %d actors were blamed, which proves little", blames)
	}
}
