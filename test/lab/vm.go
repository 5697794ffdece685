package lab

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// NeedVM skips a test that changes the whole host, unless that host is the guest of `make test-vm`.
func NeedVM(t testing.TB) {
	t.Helper()
	if !InVM() {
		Skip(t, "changes the whole host, so it runs only under make test-vm")
	}
}

// InVM reports whether this is the test VM.
func InVM() bool { return os.Getenv("PROCWITNESS_TEST_VM") != "" }

// SetKernel writes a setting of the guest's kernel, and puts the old value back after the test.
func SetKernel(t testing.TB, path, value string) {
	t.Helper()
	NeedVM(t)
	before, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(value), 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.WriteFile(path, before, 0); err != nil {
			t.Error(err)
		}
	})
}

// EmulatedBundle runs collect or scan with deadlines that suit an emulated processor, unless args
// sets others, and returns the bundle, verified. If the test fails, it logs the report.
func EmulatedBundle(t testing.TB, command string, args ...string) *evidence.Bundle {
	t.Helper()
	const exitPartial = 3
	args = append([]string{command, "--json", "--timeout", "3m", "--surface-timeout", "30s"}, args...)
	result := Run(t, Command(t, args...))
	bundle := result.Bundle(t)
	if want := map[evidence.Completeness]int{evidence.Partial: exitPartial}[bundle.Completeness]; result.Code != want {
		t.Errorf("%v: exit %d with a %s bundle", args, result.Code, bundle.Completeness)
	}
	t.Cleanup(func() {
		if t.Failed() {
			show := exec.Command(Binary(t), "show", "-")
			show.Stdin = strings.NewReader(result.Stdout)
			report, _ := show.CombinedOutput()
			t.Logf("%v:\n%s", args, report)
		}
	})
	return bundle
}

// LacksLinkRegister reports whether the first thread's user stack ends as it must on arm64 without eBPF:
// a function that calls no other, such as flock, keeps its return address in a register that /proc does not give.
func LacksLinkRegister(b *evidence.Bundle) bool {
	return b.Collector.Arch == "arm64" && b.Threads[0].Reasons["thread.user_stack"] == string(evidence.EndMissingRegister)
}

// WithoutEBPF returns the right answer for the /proc engine alone.
func (c Case) WithoutEBPF(b *evidence.Bundle) Case {
	if LacksLinkRegister(b) {
		c.Stack = false
	}
	return c
}
