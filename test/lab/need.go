package lab

import (
	"os"
	"os/exec"
	"testing"
)

// Skip skips the test with its reason. In CI, where everything must be present, it fails instead.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("PROCWITNESS_NO_SKIP") != "" {
		t.Fatal("this test may not be skipped here: " + reason)
	}
	t.Skip(reason)
}

// NeedRoot skips the test without root.
func NeedRoot(t testing.TB, why string) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "needs root: "+why)
	}
}

// NeedTool returns the path of a program, or skips the test if it is not installed.
func NeedTool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Skip(t, "needs "+name+" on PATH")
	}
	return path
}
