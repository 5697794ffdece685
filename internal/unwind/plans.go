package unwind

import (
	"bytes"

	"github.com/procwitness/procwitness/internal/symbols"
)

// This file holds the plans that no call frame information supplies.

func outermostPlan() *plan { return &plan{ret: rule{how: undefined}} }

func registerPlus(n int, offset int64) rule {
	return rule{how: inRegister, register: uint8(n), offset: offset}
}

func saved(column int, offset int64) rule {
	return rule{how: savedAt, column: uint8(column), offset: offset}
}

// isSigreturn reports whether code calls rt_sigreturn and does nothing else.
func isSigreturn(arch Arch, code []byte) bool {
	if arch == ARM64 {
		return bytes.HasPrefix(code, []byte("\x68\x11\x80\xd2\x01\x00\x00\xd4")) // mov x8, #139; svc #0
	}
	return bytes.HasPrefix(code, []byte("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05")) || // mov $15, %rax; syscall
		bytes.HasPrefix(code, []byte("\xb8\x0f\x00\x00\x00\x0f\x05")) // mov $15, %eax; syscall
}

// signalPlan restores the registers from the struct sigcontext in the kernel's struct rt_sigframe.
func signalPlan(arch Arch) *plan {
	p := &plan{cfa: registerPlus(arch.SP(), 0), interrupted: true, switches: true}
	at, order := int64(40), []int{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7}
	if arch == ARM64 {
		const siginfo, mcontext, faultAddress = 128, 176, 8
		at, order = siginfo+mcontext+faultAddress, nil
		for n := range numRegs {
			order = append(order, n)
		}
	}
	for _, n := range order {
		p.columns = append(p.columns, saved(n, at))
		at += 8
	}
	p.ret = saved(pcColumn, at)
	return p
}

// justCalledPlan is that of a function that has not run yet, as after a call to a bad address.
func justCalledPlan(arch Arch) *plan {
	if arch == ARM64 {
		return &plan{cfa: registerPlus(arm64SP, 0), ret: registerPlus(arm64LR, 0), guess: true}
	}
	return &plan{cfa: registerPlus(amd64SP, 8), ret: saved(pcColumn, -8), guess: true}
}

// goPlan follows the frame layout in Go's internal ABI. It returns nil where that does not tell.
func goPlan(arch Arch, fn *symbols.GoFunc, interrupted bool) *plan {
	switch fn.Name {
	case "runtime.mcall", "runtime.morestack":
		// They leave the goroutine for good, and start afresh at the top of the scheduler's stack.
		if !interrupted {
			return outermostPlan()
		}
	case "runtime.sigtramp": // outermost only to Go: a signal frame follows
	default:
		if fn.Outermost {
			return outermostPlan()
		}
	}
	size := fn.FrameSize
	if fn.SwitchesStack && size <= 0 && !interrupted {
		return nil
	}
	// A function that switches stacks keeps the frame pointer on the one that it came from.
	byFP := fn.SwitchesStack && size > 0
	p := &plan{
		switches:    byFP,
		interrupted: fn.Name == "runtime.asyncPreempt" || fn.Name == "runtime.sigpanic",
		// The goroutine's stack may move during a callback, and C's frames still point to the old one.
		guess: fn.Name == "runtime.cgocallback",
	}
	if arch == ARM64 {
		p.cfa, p.ret = registerPlus(arm64SP, size), registerPlus(arm64LR, 0)
		if byFP {
			p.cfa = registerPlus(arm64FP, 8+size)
		}
		if p.interrupted { // the runtime pushed the link register before it faked the call
			p.cfa.offset, size = p.cfa.offset+16, size+16
			p.columns = append(p.columns, saved(arm64LR, -16))
		}
		if fn.FrameSize > 0 {
			p.ret = saved(pcColumn, -size)
			p.columns = append(p.columns, saved(arm64FP, -size-8))
		}
		return p
	}
	p.cfa, p.ret = registerPlus(amd64SP, size+8), saved(pcColumn, -8)
	switch {
	case byFP:
		p.cfa = registerPlus(amd64FP, 16)
	case size < 0: // around vfork, the return address is popped into r12
		p.ret = registerPlus(12, 0)
	}
	if size > 0 {
		p.columns = append(p.columns, saved(amd64FP, -16))
	}
	return p
}
