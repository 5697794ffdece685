package unwind

import (
	"errors"
	"fmt"
	"runtime"
)

// Arch is an instruction set.
type Arch uint8

// The instruction sets that can be unwound.
const (
	AMD64 Arch = iota + 1
	ARM64
)

// ErrUnsupported is the error for a task that is neither AMD64 nor ARM64, such as a 32-bit one.
var ErrUnsupported = errors.New("only 64-bit amd64 and arm64 tasks can be unwound")

// Native returns the instruction set of this program.
func Native() Arch {
	if runtime.GOARCH == "arm64" {
		return ARM64
	}
	return AMD64
}

// DWARF register numbers, from each processor's ABI.
const (
	amd64FP = 6
	amd64SP = 7
	amd64RA = 16
	arm64FP = 29
	arm64LR = 30
	arm64SP = 31

	numRegs = 32
)

// SP returns the DWARF number of the stack pointer.
func (a Arch) SP() int {
	if a == ARM64 {
		return arm64SP
	}
	return amd64SP
}

// FP returns the DWARF number of the frame pointer.
func (a Arch) FP() int {
	if a == ARM64 {
		return arm64FP
	}
	return amd64FP
}

// RedZone returns how many bytes below the stack pointer are in use, and so belong in a copy.
func (a Arch) RedZone() uint64 {
	if a == ARM64 {
		return 8 // Go saves the frame pointer just below SP
	}
	return 128
}

// RegWords returns how many 64-bit words FromPtRegs needs.
func (a Arch) RegWords() int {
	if a == ARM64 {
		return 34
	}
	return 21
}

// Regs are the registers of a thread, as far as they are known.
type Regs struct {
	PC    uint64
	R     [numRegs]uint64 // by DWARF number
	Known uint32          // bit n is set if R[n] holds a value
}

// Set records the value of register n. Registers that unwinding has no use for are dropped.
func (r *Regs) Set(n int, value uint64) {
	if n >= 0 && n < numRegs {
		r.R[n] = value
		r.Known |= 1 << n
	}
}

// Get returns the value of register n, and whether it is known.
func (r *Regs) Get(n int) (uint64, bool) {
	if n < 0 || n >= numRegs || r.Known&(1<<n) == 0 {
		return 0, false
	}
	return r.R[n], true
}

// SP returns the stack pointer, or 0 if it is not known.
func (r *Regs) SP(a Arch) uint64 {
	sp, _ := r.Get(a.SP())
	return sp
}

// FromSyscall returns the two registers that /proc/PID/task/TID/syscall gives.
func FromSyscall(a Arch, sp, pc uint64) Regs {
	r := Regs{PC: pc}
	r.Set(a.SP(), sp)
	return r
}

// SetArguments adds the six arguments that /proc/PID/task/TID/syscall gives for a thread in a system
// call. They are registers too: on amd64, vfork keeps its return address in the first.
func (r *Regs) SetArguments(a Arch, args [6]uint64) {
	if a == AMD64 {
		for i, n := range [...]int{5, 4, 1, 10, 8, 9} { // rdi rsi rdx r10 r8 r9
			r.Set(n, args[i])
		}
	}
}

// FromPtRegs decodes the kernel's struct pt_regs, or NT_PRSTATUS, which begins with the same words.
// It returns ErrUnsupported for the registers of a 32-bit task.
func FromPtRegs(a Arch, words []uint64) (Regs, error) {
	var r Regs
	if len(words) < a.RegWords() {
		return r, fmt.Errorf("got %d register words, need %d", len(words), a.RegWords())
	}
	if a == ARM64 {
		const pc, pstate, mode32 = 32, 33, 0x10
		if words[pstate]&mode32 != 0 {
			return r, ErrUnsupported
		}
		for n := range numRegs {
			r.Set(n, words[n])
		}
		r.PC = words[pc]
		return r, nil
	}
	const ip, cs, sp, user32CS = 16, 17, 19, 0x23
	// With FRED the upper bits of the word hold other state.
	if uint16(words[cs]) == user32CS {
		return r, ErrUnsupported
	}
	// r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi
	for i, n := range [...]int{15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5} {
		r.Set(n, words[i])
	}
	r.Set(amd64SP, words[sp])
	r.PC = words[ip]
	return r, nil
}
