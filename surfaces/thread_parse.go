package surfaces

import (
	"errors"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/syscalls"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// maxKernelFrames is the kernel's own limit for /proc/PID/stack.
const maxKernelFrames = 64

// parseSyscall parses /proc/PID/syscall (fs/proc/base.c): "running", or a number, six arguments if
// the number is not negative, SP and PC.
func parseSyscall(data []byte) (observe.Call, error) {
	fields := strings.Fields(string(data))
	if len(fields) == 1 && fields[0] == "running" {
		return observe.Call{}, nil
	}
	if len(fields) != 3 && len(fields) != 9 {
		return observe.Call{}, errors.New("syscall has neither 3 nor 9 fields")
	}
	var n numbers
	hex := func(text string) uint64 { return n.uint(strings.TrimPrefix(text, "0x"), 16) }
	call := observe.Call{Known: true, Number: n.int(fields[0]), SP: hex(fields[len(fields)-2]), PC: hex(fields[len(fields)-1])}
	for i, arg := range fields[1 : len(fields)-2] {
		call.Args[i] = hex(arg)
	}
	if n.err != nil {
		return observe.Call{}, n.err
	}
	// The file does not say which numbering it uses, but only a 32-bit thread has both so low.
	call.Compat = call.SP != 0 && call.PC != 0 && call.SP|call.PC < 1<<32
	call.Name = syscalls.Name(call.Number, call.Compat)
	return call, nil
}

// parseKernelStack parses /proc/PID/stack, whose lines are "[<0>] function+0xOFFSET/0xSIZE [module]".
func parseKernelStack(data []byte) (*evidence.Stack, error) {
	frames, err := parseLines(data, func(line string) (evidence.Frame, error) {
		fields := strings.Fields(text.Escape(line))
		if len(fields) < 2 || !strings.HasPrefix(fields[0], "[<") {
			return evidence.Frame{}, errors.New("not a frame")
		}
		frame := evidence.Frame{Module: "kernel", Offset: "0x0"}
		// Code without a symbol shows as its address, which a bundle must not give away.
		if function, place, named := strings.Cut(fields[1], "+"); named {
			frame.Function = function
			frame.Offset, _, _ = strings.Cut(place, "/")
		}
		if len(fields) > 2 {
			frame.Module = strings.Trim(fields[2], "[]")
		}
		return frame, nil
	})
	if err != nil {
		return nil, err
	}
	return kernelStack(frames), nil
}

func kernelStack(frames []evidence.Frame) *evidence.Stack {
	if len(frames) >= maxKernelFrames {
		return &evidence.Stack{Frames: frames[:maxKernelFrames], End: evidence.EndDepthLimit}
	}
	return &evidence.Stack{Frames: frames, End: evidence.EndComplete}
}
