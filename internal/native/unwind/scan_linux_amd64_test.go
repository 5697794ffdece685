package unwind

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func TestScanRecoversFrames(t *testing.T) {
	for _, name := range []string{"c", "c-static"} {
		program := target.Build(t, name)
		for kind, needy := range map[string]string{"plain": "middle", "on_altstack": "middle", "stale": "roomy"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				p := inspect(t, target.Start(t, program, kind))
				r := p.unwind(p.space(), p.syscallRegs(p.pid))
				target.Expect(t, r.Stack, evidence.EndComplete, needy, kind, "main")
				first := slices.IndexFunc(r.Stack.Frames, isGuess)
				if first < 1 || r.Stack.Frames[first-1].Function != needy || !r.NeedRegisters {
					t.Errorf("want guesses after %s, and a call for registers:%s", needy, target.Format(r.Stack))
				}

				space := p.space()
				space.NoScan = true
				plain := p.unwind(space, p.syscallRegs(p.pid))
				if target.Expect(t, plain.Stack, evidence.EndMissingRegister); len(plain.Stack.Frames) != first {
					t.Errorf("without the scan, want %d frames:%s", first, target.Format(plain.Stack))
				}
				checkPartial(t, r, p.unwind(p.space(), p.allRegs(p.pid)))
			})
		}
	}
}

func TestParentOfAVforkChild(t *testing.T) {
	program := target.Build(t, "c")
	for kind, call := range map[string]string{"in_clone": "clone", "in_vfork": "vfork"} {
		t.Run(kind, func(t *testing.T) {
			pid := target.Launch(t, exec.Command(program, kind))
			lab.Eventually(t, "it waits for its child", func() bool { return target.WaitsForChild(pid) })
			p := inspect(t, pid)
			r := p.unwind(p.space(), p.syscallRegs(pid))
			if target.Expect(t, r.Stack, evidence.EndComplete, call, kind, "main"); r.NeedRegisters {
				t.Errorf("registers were missing:%s", target.Format(r.Stack))
			}
		})
	}
}
