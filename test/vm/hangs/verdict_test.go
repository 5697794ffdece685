//go:build vm

package hangs

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// stallTimeout is the surface timeout where a read is expected to stall, and must be waited out.
const stallTimeout = "5s"

// engines are those that this kernel must have. The helper that the iterator needs came with Linux 5.15.
var engines = func() []string {
	if lab.OnLinux("5.10") {
		return []string{"procfs"}
	}
	return []string{"procfs", "ebpf"}
}()

// verdict is the right answer for a hang.
type verdict struct {
	kind      evidence.WaitKind
	names     string // a part of the summary or of the resource that is waited on
	culprit   int    // 0 if nobody is to blame
	userStack bool   // it reaches the C library's start of the program
}

// collectWith collects a process, and fails the test if another engine did the work.
func collectWith(t *testing.T, engine string, pid int, args ...string) *evidence.Bundle {
	t.Helper()
	b := lab.EmulatedBundle(t, "collect", append(args, strconv.Itoa(pid), "--engine", engine)...)
	if b.Collector.Engine != engine {
		t.Errorf("the engine was %s: %s", b.Collector.Engine, b.Collector.EngineReason)
	}
	return b
}

// expect checks that each engine gives a complete bundle with the verdict.
func expect(t *testing.T, pid int, want verdict) {
	t.Helper()
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			recorder := lab.NewRecorder(t)
			b := collectWith(t, engine, pid, recorder.Flags()...)
			said := b.Diagnosis.Summary
			for _, i := range b.Diagnosis.Chain {
				said += "; " + b.Waits[i].Resource
			}
			t.Log(said)
			if b.Diagnosis.Kind != want.kind || !strings.Contains(said, want.names) || b.Completeness != evidence.Complete {
				t.Errorf("got %s in a %s bundle; want %s, naming %q", b.Diagnosis.Kind, b.Completeness, want.kind, want.names)
			}
			if got := lab.Culprits(b); !slices.Equal(got, slices.DeleteFunc([]int{want.culprit}, func(pid int) bool { return pid == 0 })) {
				t.Errorf("culprits %v, want %d", got, want.culprit)
			}
			if engine == "procfs" && !t.Failed() {
				recorder.Keep(t, b, "")
			}
			if engine == "procfs" && want.userStack && lab.LacksLinkRegister(b) { // at default settings it is fetched
				b = lab.EmulatedBundle(t, "collect", strconv.Itoa(pid))
			}
			if got := lab.Functions(b, b.Threads[0].UserStack); want.userStack && !slices.Contains(got, "__libc_start_main") {
				t.Errorf("the user stack is %q (%v)", got, b.Threads[0].Reasons)
			}
		})
	}
}
