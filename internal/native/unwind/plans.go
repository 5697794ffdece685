package unwind

import "bytes"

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
