package stacks

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func TestThirtyTwoBitProcessIsRefused(t *testing.T) {
	program := target.Build(t, "amd64-32-bit")
	if err := exec.Command(program).Run(); errors.Is(err, syscall.ENOEXEC) {
		lab.Skip(t, "needs a kernel that runs 32-bit programs")
	}
	pid := target.Launch(t, exec.Command(program))
	lab.Eventually(t, "it reads", func() bool {
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", pid))
		return strings.HasPrefix(string(call), "3 0x0 ")
	})
	c := collect(t, pid, nil)
	if status, reason := c.status(t, pid); status != evidence.StatusUnsupported || len(c.stacks()[pid].Frames) > 1 {
		t.Errorf("got %s (%s):%s", status, reason, target.Format(c.stacks()[pid]))
	}
}
