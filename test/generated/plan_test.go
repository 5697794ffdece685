package generated

import (
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

func TestASeedGivesOneProgram(t *testing.T) {
	for seed := range 150 {
		one, other := NewPlan(seed), NewPlan(seed)
		if !slices.EqualFunc(one.processes, other.processes, func(a, b *process) bool { return a.source() == b.source() }) {
			t.Errorf("seed %d gives two programs", seed)
		}
	}
}

// A step that a language lacks would be left out in silence, and the program would not be the planned one.
func TestEveryStepExistsInItsLanguage(t *testing.T) {
	var check func(*process, []step)
	check = func(proc *process, steps []step) {
		for _, s := range steps {
			if syntaxes[proc.language].code(s.op) == "" {
				t.Errorf("seed %d: %s has no %s", proc.plan.Seed, proc.language, s.op.name)
			}
			check(proc, s.body)
		}
	}
	for seed := range 150 {
		for _, proc := range NewPlan(seed).processes {
			for _, function := range proc.functions() {
				check(proc, function.steps)
			}
		}
	}
}

func TestGrades(t *testing.T) {
	target, holder := new(process), new(process)
	pids := map[*process]int{target: 10, holder: 20}
	well := &Plan{target: target}
	held := &Plan{target: target, atFault: []*process{holder}, ownKinds: []evidence.WaitKind{evidence.KindStopped}}
	stopped := &Plan{target: target, atFault: []*process{target}, ownKinds: held.ownKinds}
	cycle := &Plan{target: target, atFault: []*process{target, holder}, deadlock: true}
	for _, c := range []struct {
		name     string
		plan     *Plan
		kind     evidence.WaitKind
		culprits []int
		cycle    bool
		want     Grade
	}{
		{"healthy and idle", well, evidence.KindIdle, nil, false, Cleared},
		{"healthy and waiting", well, evidence.KindSocket, nil, false, NotBlamed},
		{"healthy and blamed", well, evidence.KindMutex, []int{10}, false, Wrong},
		{"healthy and in a cycle", well, evidence.KindMutex, nil, true, Wrong},
		{"the holder", held, evidence.KindFileLock, []int{20}, false, Named},
		{"the holder and its waiter", held, evidence.KindFileLock, []int{20, 10}, false, Wrong},
		{"a process outside the plan", held, evidence.KindFileLock, []int{1}, false, Wrong},
		{"a false deadlock", held, evidence.KindFileLock, []int{20}, true, Wrong},
		{"stuck and running", held, evidence.KindRunning, []int{20}, false, Wrong},
		{"the kind of another's fault", held, evidence.KindStopped, nil, false, Missed},
		{"the kind of its own fault", stopped, evidence.KindStopped, nil, false, Named},
		{"cannot tell", stopped, evidence.KindUnclassified, nil, false, Missed},
		{"a true deadlock", cycle, evidence.KindFileLock, []int{20}, true, Named},
	} {
		d := evidence.Diagnosis{Kind: c.kind, Cycle: c.cycle}
		for _, pid := range c.culprits {
			d.Culprits = append(d.Culprits, evidence.Holder{PID: pid})
		}
		if got, why := (&Running{Plan: c.plan, pids: pids}).Grade(d); got != c.want {
			t.Errorf("%s: got %s (%s), want %s", c.name, got, why, c.want)
		}
	}
}
