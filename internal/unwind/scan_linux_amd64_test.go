package unwind

import (
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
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
