//go:build bench

package unwind

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

// TestScanAccuracy takes true stacks of busy programs, starts again from each frame that needs rbp
// without it, and counts how the scan does.
func TestScanAccuracy(t *testing.T) {
	for tool, args := range map[string][]string{
		"bash": {"-c", `f() { [[ ${1//a/b} =~ b+c ]]; printf -v x %f 1.5; y=(/usr/l*); }; while ((SECONDS < 120)); do f aaac; done`},
		"node": {"-e", `for (const fs = require("fs"); process.uptime() < 120;) fs.statSync(JSON.parse(JSON.stringify([1, {a: "/"}]))[1].a)`},
	} {
		t.Run(tool, func(t *testing.T) {
			pid := target.Launch(t, exec.Command(lab.NeedTool(t, tool), args...))
			var right, wrong, gaveUp int
			sample(t, pid, func(p *process, s *Space, regs Regs) bool {
				mem := Memory{p.copyAt(regs.SP(AMD64), 256<<10)}
				if s.Unwind(regs, mem).Stack.End != evidence.EndComplete {
					return false
				}
				truth := slices.Clone(s.steps)
				for i, from := range truth {
					w := walker{space: s, mem: mem, regs: FromSyscall(AMD64, from.sp, from.site.addr), interrupted: from.site.interrupted}
					switch {
					case w.walk() != evidence.EndMissingRegister || len(w.steps) > 1 || from.site.plan == nil:
					case !w.scan():
						gaveUp++
					case slices.EqualFunc(w.steps, truth[i:], func(a, b step) bool { return a.site == b.site }):
						right++
					default:
						wrong++
						t.Errorf("true:%s\nscanned:%s", target.Format(s.intern(truth[i:], "").Stack), target.Format(s.intern(w.steps, "").Stack))
					}
				}
				return right+wrong+gaveUp >= 2000
			})
			t.Logf("%d right, %d wrong, gave up on %d", right, wrong, gaveUp)
		})
	}
}
