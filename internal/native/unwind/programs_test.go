//go:build linux

package unwind

import (
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func isGuess(f evidence.Frame) bool { return f.Guessed }

// checkPartial checks that the stack from SP and PC alone is the true one, or the start of it.
func checkPartial(t testing.TB, partial, full Result) {
	t.Helper()
	// Stopping a thread on arm64 moves its PC back onto the system call, so frame 0 is left out.
	want, got := target.Addresses(full.Stack)[1:], target.Addresses(partial.Stack)[1:]
	if partial.Stack.End == evidence.EndMissingRegister && partial.NeedRegisters {
		want = want[:min(len(want), len(got))]
	}
	if !slices.Equal(got, want) {
		t.Errorf("with all registers:%s\nwith SP and PC:%s", target.Format(full.Stack), target.Format(partial.Stack))
	}
}

func TestRealPrograms(t *testing.T) {
	for _, program := range target.Programs() {
		t.Run(program.Name, func(t *testing.T) {
			program.Check(t, func(pid int) map[int]evidence.Stack {
				p := inspect(t, pid)
				space, stacks := p.space(), map[int]evidence.Stack{}
				for _, tid := range target.Threads(pid) {
					partial := p.unwind(space, p.syscallRegs(tid))
					full := p.unwind(space, p.allRegs(tid))
					// arm64's vDSO may have no unwind table.
					first := slices.IndexFunc(full.Stack.Frames, isGuess)
					if full.NeedRegisters || first >= 0 && (Native() != ARM64 || full.Stack.Frames[first-1].Module != vdso) {
						t.Errorf("a guess in spite of all registers:%s", target.Format(full.Stack))
					}
					checkPartial(t, partial, full)
					stacks[tid] = full.Stack
				}
				return stacks
			})
		})
	}
}
