//go:build linux

package unwind

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

// sample stops the threads of a busy process in turn, wherever they are, until enough reports true.
func sample(t *testing.T, pid int, enough func(p *process, s *Space, regs Regs) bool) {
	p := inspect(t, pid)
	space, done := p.space(), false
	lab.Eventually(t, "there are enough samples", func() bool {
		for range 5 {
			for _, tid := range target.Threads(pid) {
				time.Sleep(100 * time.Microsecond) // lets the thread move on
				p.allRegs(tid, func(regs Regs) {
					before := p.mappings
					if p.readMaps(); !slices.Equal(before, p.mappings) {
						space = p.space()
					}
					done = enough(p, space, regs) || done
				})
			}
		}
		return done
	})
}

// A running Go thread is on the scheduler's stack or in the vDSO for much of the time.
func TestRunningGoProgram(t *testing.T) {
	pid := target.Launch(t, exec.Command(target.Build(t, "go-busy")))
	lab.Eventually(t, "it has started", func() bool { return target.Blocked(pid) != 0 })
	samples, short, crossed := 0, 0, 0
	sample(t, pid, func(p *process, s *Space, regs Regs) bool {
		stack := p.unwind(s, regs).Stack
		if samples++; stack.End != evidence.EndComplete {
			short++
			t.Log(target.Format(stack))
			return false
		}
		last := stack.Frames[len(stack.Frames)-1].Function
		switch last {
		case "runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.rt0_go":
		default:
			short++
			t.Log(target.Format(stack))
		}
		for _, f := range stack.Frames {
			if f.Function == "runtime.systemstack" && last == "runtime.goexit" {
				crossed++
			}
		}
		return samples >= 300 && crossed >= 3
	})
	// In the few instructions in which a thread changes stacks, nothing says where its caller is.
	if short*20 > samples {
		t.Errorf("%d of %d stacks ended early", short, samples)
	}
}
