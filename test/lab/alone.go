package lab

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

const aloneVariable = "PROCWITNESS_TEST_ALONE"

// Alone gives a test a host of its own: it runs the test again in a PID namespace that holds nothing else. It returns
// true there. Outside it returns false once that run has ended, and the test must then return.
func Alone(t *testing.T) bool {
	t.Helper()
	if os.Getenv(aloneVariable) != "" {
		return true
	}
	NeedRoot(t, "it makes a PID namespace")
	// The shell is the namespace's init, and reaps its orphans.
	cmd := exec.Command(NeedTool(t, "unshare"), "--pid", "--fork", "--mount-proc", "--kill-child",
		"sh", "-c", `"$@"; exit`, "sh", os.Args[0], "-test.v", "-test.timeout=30m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), aloneVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	switch out, err := cmd.CombinedOutput(); {
	case err != nil:
		t.Errorf("%v\n%s", err, out)
	case !strings.Contains(string(out), "--- PASS: "+t.Name()):
		Skip(t, string(out))
	default:
		t.Log(string(out))
	}
	return false
}
