package surfaces

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/syscalls"
	"github.com/procwitness/procwitness/internal/native/decode"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
)

// packedTask is a task of the iterator, as it comes from a helper.
type packedTask struct {
	PID, TID, NSTID, PPID, TracerPID int
	UID                              uint32
	State                            byte
	StartTicks, ProcessStartTicks    uint64
	Switches                         uint64
	Name, ProcessName                string // without secrets
	Call                             observe.Call
	Regs                             registers
	Stack                            *evidence.Stack

	OnCPU, Frozen, Kernel, HasChildren bool
}

// taskPacker is the helper's end. It sends each kernel stack before the first task that has it.
type taskPacker struct {
	packed []byte
	stacks map[*bpf.Stack]int
	send   func(evidence.Stack)
	// Threads mostly have the names of the one before.
	comm, leaderComm, name, processName string
}

func (p *taskPacker) add(task *bpf.Task) {
	if task.Comm != p.comm || task.LeaderComm != p.leaderComm {
		p.comm, p.leaderComm, p.name, p.processName = task.Comm, task.LeaderComm, redact.Name(task.Comm), redact.Name(task.LeaderComm)
		if task.Comm != task.LeaderComm {
			p.name = redact.TaskName(p.name)
		}
	}
	if task.Stack != nil && len(*task.Stack) > 0 && p.stacks[task.Stack] == 0 {
		p.stacks[task.Stack] = len(p.stacks) + 1
		p.send(*stackOf(*task.Stack))
	}
	kernel := procfile.NoUserSide(uint64(task.Flags), task.Comm)
	marks := wordOf(task.OnCPU) | wordOf(task.Frozen)<<1 | wordOf(kernel)<<2 | wordOf(task.HasChildren)<<3 | wordOf(task.Is32Bit)<<4 | wordOf(task.HasRegs)<<5
	for _, number := range [...]uint64{
		marks, uint64(task.PID), uint64(task.TID), uint64(task.InnerTID), uint64(task.PPID), uint64(task.TracerPID), uint64(task.UID),
		uint64(task.State), task.StartTicks, task.ProcessStartTicks, task.Voluntary + task.Involuntary, uint64(p.stacks[task.Stack]),
		uint64(uint32(task.Syscall)), task.Args[0], task.Args[1], task.Args[2], task.Args[3], task.Args[4], task.Args[5],
	} {
		p.packed = binary.AppendUvarint(p.packed, number)
	}
	p.packed = appendText(appendText(p.packed, p.name), p.processName)
	if task.HasRegs {
		p.packed = appendWords(p.packed, task.Regs.SP(unwind.Native()), task.Regs.PC, uint64(packedSize(&task.Regs)))
		p.packed = appendRegisters(p.packed, &task.Regs)
	}
}

// unpack reads the next task, and reports whether there was one. Its registers are a part of packed.
func (t *packedTask) unpack(packed *decode.Cursor, stacks []*evidence.Stack) bool {
	if len(packed.Data) == 0 {
		return false
	}
	number, marks := packed.ULEB, packed.ULEB()
	marked := func(bit int) bool { return marks>>bit&1 != 0 }
	t.OnCPU, t.Frozen, t.Kernel, t.HasChildren = marked(0), marked(1), marked(2), marked(3)
	t.PID, t.TID, t.NSTID, t.PPID, t.TracerPID = int(number()), int(number()), int(number()), int(number()), int(number())
	t.UID, t.State, t.StartTicks, t.ProcessStartTicks, t.Switches = uint32(number()), byte(number()), number(), number(), number()
	t.Stack = stacks[min(number(), uint64(len(stacks)-1))]
	t.Call = observe.Call{Known: true, Number: int(int32(number())), Compat: marked(4)}
	t.Call.Name = syscalls.Name(t.Call.Number, t.Call.Compat)
	for i := range t.Call.Args {
		t.Call.Args[i] = number()
	}
	for _, name := range [...]*string{&t.Name, &t.ProcessName} {
		if text := nextText(packed); string(text) != *name {
			*name = string(text)
		}
	}
	if t.Regs = nil; marked(5) {
		t.Call.SP, t.Call.PC = packed.Fixed(wordBytes), packed.Fixed(wordBytes)
		t.Regs = packed.Take(packed.Fixed(wordBytes))
	}
	return !packed.Failed
}

// recordOf gives a task the shape that the /proc engine gives it.
func recordOf(task *packedTask, withStack bool) (record taskRecord) {
	t := &record.Thread
	t.PID, t.TID, t.NSTID, t.StartTicks, t.Name, t.TracerPID = task.PID, task.TID, task.NSTID, task.StartTicks, task.Name, task.TracerPID
	t.State, t.Switches, t.Kernel = task.State, task.Switches, task.Kernel
	if task.OnCPU && task.State != 'R' && !t.Dead() { // on its way to sleep
		t.Activity = evidence.ActivityRan
	}
	record.Frozen, record.Process = task.Frozen, scannedProcess{task.ProcessStartTicks, task.ProcessName, task.UID, task.PPID}
	applies := func(surface string) bool {
		reason, skip := doesNotApply(t, surface)
		if !skip && t.Activity != "" {
			reason, skip = observe.ReasonRunning, true
		}
		if skip {
			t.SetGap(surface, observe.Empty(reason))
		}
		return !skip
	}
	if applies(observe.Syscall) {
		t.Call, record.Regs = task.Call, task.Regs
	}
	switch hasWchan := applies(observe.Wchan); {
	case !applies(observe.KernelStack) || !hasWchan || !withStack:
	case task.Stack == nil:
		// The kernel gives none for a thread that woke just now. The /proc engine settles which it was.
		t.State = 0
	default:
		t.KernelStack, t.Wchan = task.Stack, task.Stack.Frames[0].Function // both skip the scheduler's own frames
	}
	return record
}

func stackOf(stack bpf.Stack) *evidence.Stack {
	frames := make([]evidence.Frame, len(stack))
	for i, f := range stack {
		frames[i] = evidence.Frame{Module: "kernel", Offset: fmt.Sprintf("%#x", f.Offset)}
		if !strings.HasPrefix(f.Function, "0x") { // a bundle must not give kernel addresses away
			frames[i].Function = text.Escape(f.Function)
		}
		if f.Module != "" {
			frames[i].Module = text.Escape(f.Module)
		}
	}
	return kernelStack(frames)
}
