package waits

import (
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func TestFramesOfOtherKernels(t *testing.T) {
	for stack, want := range map[string]evidence.WaitKind{
		"__switch_to __schedule schedule iterate_dir":            evidence.KindKernelLock,
		"__switch_to rwsem_down_write_slowpath vm_mmap_pgoff":    evidence.KindMmapLock,
		"__switch_to some_driver_wait":                           evidence.KindUnclassified,
		"balance_dirty_pages_ratelimited generic_perform_write":  evidence.KindWriteback,
		"call_rwsem_down_read_failed __do_page_fault page_fault": evidence.KindMmapLock,
		"proc_pid_cmdline_read vfs_read":                         evidence.KindMmapLock,
		"__se_sys_brk do_syscall_64":                             evidence.KindMmapLock,
		"__se_sys_mremap do_syscall_64":                          evidence.KindMmapLock,
	} {
		thread := observe.Thread{PID: 7, TID: 7, State: 'D', KernelStack: &evidence.Stack{}}
		for function := range strings.FieldsSeq(stack) {
			thread.KernelStack.Frames = append(thread.KernelStack.Frames, evidence.Frame{Module: "kernel", Function: function})
		}
		if got := (Guesses{}).KindOf(&thread); got != want {
			t.Errorf("%s: got %s, want %s", stack, got, want)
		}
	}
}
