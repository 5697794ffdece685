package bpf

import (
	"math/bits"
	"unsafe"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

// stateLetters are the letters of /proc/PID/stat, in the kernel's order.
const stateLetters = "RSDTtXZPI"

// Task is a thread. IDs are those of the caller's PID namespace, and 0 for a task outside it.
type Task struct {
	PID, TID, PPID, TracerPID int
	InnerTID                  int    // in the task's own PID namespace
	UID                       uint32 // the real one
	Comm, LeaderComm          string // as in /proc, with the long names of kernel threads
	// State is the letter of /proc/PID/stat. A task in the v1 freezer is D, although some kernels
	// from 6.1 to 6.12 print R for it.
	State byte
	Flags uint32 // PF_*
	// The start of the thread and of its process: field 22 of stat, in the caller's time namespace.
	StartTicks, ProcessStartTicks uint64
	// Context switches, read before all else. A task has not run since they were read if they are
	// still the same and it is not OnCPU.
	Voluntary, Involuntary uint64
	OnCPU                  bool
	Frozen                 bool // held by the cgroup v2 freezer
	HasChildren            bool // child processes, zombies included

	// The rest is a snapshot only while the task does not run.

	// With Query.Registers or Query.Stacks: the system call, or -1 outside one, for a kernel thread
	// and for a zombie.
	Syscall int
	Args    [6]uint64
	Is32Bit bool
	// With Query.Registers. HasRegs is false for a kernel thread, a zombie and a 32-bit task.
	HasRegs bool
	Regs    unwind.Regs
	// With Query.Stacks: equal stacks of one call are the same pointer, which the caller may keep.
	// It is empty for a zombie, and nil if the kernel failed to take it.
	Stack *Stack
}

// KernelThread reports whether the task has no user space.
func (t *Task) KernelThread() bool {
	const pfKthread = 0x00200000
	return t.Flags&pfKthread != 0
}

// Running reports whether the task is on a CPU or waits for one.
func (t *Task) Running() bool { return t.OnCPU || t.State == 'R' }

// decoder turns the program's output into tasks, with no allocation for a task like the last.
type decoder struct {
	want      tasksWant
	registers bool
	task      Task
	last      bool // the task is the last thread of its process
	stacks    stackTable
}

// take splits the first n values off the output. The program writes whole records, each part a
// multiple of 8 bytes.
func take[T any](output *[]byte, n int) []T {
	var value T
	part := (*output)[:n*int(unsafe.Sizeof(value))]
	*output = (*output)[len(part):]
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(part))), n)
}

// next decodes the first record of the output into d.task.
func (d *decoder) next(output *[]byte) error {
	const nanosPerTick = 1e7 // USER_HZ is 100 on every supported architecture
	r := &take[tasksRecord](output, 1)[0]
	marked := func(mark tasksMark) bool { return tasksMark(r.Marks)&mark != 0 }
	t := &d.task
	*t = Task{
		PID: int(r.Pid), TID: int(r.Tid), PPID: int(r.Ppid), TracerPID: int(r.Tracer), InnerTID: int(r.InnerTid),
		UID: r.Uid, Comm: reuse(t.Comm, r.Comm[:]), LeaderComm: reuse(t.LeaderComm, r.LeaderComm[:]),
		State: stateLetters[bits.TrailingZeros16(r.State)], Flags: r.Flags,
		StartTicks: r.StartNs / nanosPerTick, ProcessStartTicks: r.LeaderStartNs / nanosPerTick,
		Voluntary: r.Voluntary, Involuntary: r.Involuntary,
		OnCPU: marked(tasksMarkMARK_ON_CPU), Frozen: marked(tasksMarkMARK_FROZEN), HasChildren: marked(tasksMarkMARK_PARENT),
		Syscall: -1,
	}
	d.last = marked(tasksMarkMARK_LAST)
	if t.KernelThread() {
		t.nameKernelThread(&take[tasksKernelName](output, 1)[0])
	} else if d.want&tasksWantWANT_REGS != 0 {
		gone, words := take[uint64](output, 1)[0], take[uint64](output, regWords)
		if gone == 0 {
			d.decodeRegs(words, marked(tasksMarkMARK_COMPAT_CALL))
		}
	}
	var err error
	if d.want&tasksWantWANT_STACK != 0 {
		t.Stack, err = d.stacks.next(output, t.State == 'Z' || t.State == 'X')
	}
	return err
}

func (d *decoder) decodeRegs(words []uint64, compat bool) {
	t := &d.task
	if t.decodeCall(words, compat); t.Syscall == -1 {
		t.Args = [6]uint64{}
	}
	if d.registers {
		var err error
		t.Regs, err = unwind.FromPtRegs(unwind.Native(), words)
		t.HasRegs = err == nil
	}
}

func (t *Task) nameKernelThread(name *tasksKernelName) {
	if name.Full[0] != 0 {
		t.Comm = string(cString(name.Full[:]))
	}
	if name.Work[0] != 0 {
		t.Comm += string(rune(name.Sign)) + string(cString(name.Work[:]))
	}
	t.LeaderComm = t.Comm
}

func reuse(previous string, raw []byte) string {
	if text := cString(raw); previous != string(text) {
		return string(text)
	}
	return previous
}
