//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func triage(b *testing.B, check func(evidence.CausesFacts) error) contender {
	return procwitness(b, func(bundle *evidence.Bundle) error {
		facts, ok := evidence.FactsOf[evidence.CausesFacts](bundle, "host.causes")
		if !ok {
			return errors.New("no causes")
		}
		return check(facts)
	}, "triage")
}

func psOfThreads(b *testing.B, text string, times int) contender {
	return peer(b, text, times, "ps", "-eLo", "pid,tid,stat,wchan")
}

func BenchmarkTriage(b *testing.B) {
	hang := threads(b, 10_000)
	ours := triage(b, func(facts evidence.CausesFacts) error {
		for _, cause := range facts.Causes {
			if cause.Waiters[0].PID == hang.Target {
				return fmt.Errorf("the idle process is listed: %s", cause.Summary)
			}
		}
		return nil
	})
	compare(b, 21, ours, psOfThreads(b, fmt.Sprintf("%d ", hang.Target), 10_000))
}

func BenchmarkTriageOfACrowd(b *testing.B) {
	const waiters = 2000
	lab.NeedRoot(b, "it reads the whole host")
	script := fmt.Sprintf(`exec 9>lock; flock 9; for i in $(seq %d); do flock lock true 9>&- & done
for _ in $(seq 600); do [ "$(ps --ppid $$ -o wchan= | grep -c locks_)" = %[1]d ] && break; sleep 0.1; done
echo "{\"culprit\": $$}"; read -r; exec 9>&-; wait`, waiters)
	cmd := exec.Command(lab.NeedTool(b, "bash"), "-c", script)
	cmd.Dir = b.TempDir()
	hang := lab.Hold(b, cmd)
	ours := triage(b, func(facts evidence.CausesFacts) error {
		if len(facts.Causes) == 0 || facts.Causes[0].WaiterCount < waiters ||
			!slices.ContainsFunc(facts.Causes[0].Culprits, func(p evidence.Party) bool { return p.PID == hang.Culprit }) {
			return fmt.Errorf("the %d waiters are not the first cause: %.500s", waiters, fmt.Sprint(facts.Causes))
		}
		return nil
	})
	compare(b, 5, ours, psOfThreads(b, "locks_", waiters))
}
