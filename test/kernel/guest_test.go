//go:build vm

package kernel_test

import (
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

func TestKernelLockRTNL(t *testing.T) {
	lab.NeedVM(t)
	followsOwner(t, "rtnl", `RTNL.*\n.*/sick/f1`)
}
