package unwind

import "bytes"

// This file recognises the few instructions by which a guess is checked.

type callKind uint8

const (
	callUnread callKind = iota
	callNone
	callIndirect
	callDirect
)

// maxFunctionBytes bounds the functions that are searched for changes of the stack pointer.
const maxFunctionBytes = 128 << 10

// isReturnAddress reports whether a function can return to st.
func (st *site) isReturnAddress(arch Arch) bool {
	if st.call == callUnread {
		st.call, st.callee = callBefore(arch, st.module.code(st.offset-8, 8), st.offset)
	}
	return st.call != callNone || st.trampoline
}

// calls reports whether st follows a direct call of the function that holds target.
func (st *site) calls(arch Arch, target *site) bool {
	return st.isReturnAddress(arch) && st.call == callDirect && st.module == target.module && st.callee == target.start
}

func (st *site) followsSyscall() bool {
	return string(st.module.code(st.offset-2, 2)) == "\x0f\x05"
}

type likelihood uint8

const (
	never likelihood = iota
	perhaps
	surely
)

// reachedFrom says whether the call before caller leads straight to the function at st.
func (st *site) reachedFrom(arch Arch, caller *site) likelihood {
	if caller.calls(arch, st) {
		return surely
	}
	if caller.call != callDirect || arch != AMD64 {
		return perhaps
	}
	if !caller.calleeRead {
		caller.readCallee()
	}
	if caller.calleeJumps {
		return perhaps
	}
	return never
}

// readCallee finds out whether the amd64 function that st calls can leave by a jump, as a PLT stub
// or a tail call does, and so have another function return in its place.
func (st *site) readCallee() {
	st.calleeRead, st.calleeJumps = true, true
	f, _ := st.module.findFDE(ehFrame, st.callee)
	if f == nil || f.start != st.callee || f.end-f.start > maxFunctionBytes {
		return
	}
	code := st.module.code(f.start, f.end-f.start)
	leaves := func(next int, distance int64) bool {
		to := f.start + uint64(int64(next)+distance)
		if to >= f.start && to < f.end {
			return false
		}
		// These bytes may be no instruction at all. A real jump lands on a function or a stub.
		target, _ := st.module.findFDE(ehFrame, to)
		return target != nil && (target.start == to || to%16 == 0)
	}
	for i := range code {
		switch rest := code[i:]; {
		case len(rest) >= 2 && rest[0] == 0xff && rest[1]>>3&7 == 4, // jmp *operand
			len(rest) >= 2 && rest[0] == 0xeb && leaves(i+2, int64(int8(rest[1]))),
			len(rest) >= 5 && rest[0] == 0xe9 && leaves(i+5, int64(int32(le.Uint32(rest[1:])))):
			return
		}
	}
	st.calleeJumps = len(code) == 0
}

// callBefore decodes the call that ends the 8 bytes of code before the address next.
func callBefore(arch Arch, code []byte, next uint64) (callKind, uint64) {
	if len(code) != 8 {
		return callNone, 0
	}
	last := le.Uint32(code[4:])
	if arch == ARM64 {
		switch {
		case last>>26 == 0b100101: // bl
			return callDirect, next - 4 + uint64(int32(last<<6)>>4)
		case last&0xfefff000 == 0xd63f0000: // blr, and its forms that authenticate
			return callIndirect, 0
		}
		return callNone, 0
	}
	if code[3] == 0xe8 {
		return callDirect, next + uint64(int32(last))
	}
	for at := 1; at <= 6; at++ { // ff /2
		if code[at] == 0xff && code[at+1]>>3&7 == 2 && at+1+operandLength(code[at+1:]) == len(code) {
			return callIndirect, 0
		}
	}
	return callNone, 0
}

// operandLength returns the length of an x86 ModRM byte with its SIB byte and displacement.
func operandLength(code []byte) int {
	mode, base, length := code[0]>>6, code[0]&7, 1
	if mode != 3 && base == 4 {
		if length++; len(code) > 1 {
			base = code[1] & 7
		}
	}
	switch {
	case mode == 1:
		return length + 1
	case mode == 2, mode == 0 && base == 5:
		return length + 4
	}
	return length
}

// fixedFrameSize returns the distance from the stack pointer to the frame address in an amd64
// function that pushes its registers and then moves the stack pointer at most once, or else -1.
func (st *site) fixedFrameSize(arch Arch) int64 {
	if st.frameSize != 0 {
		return st.frameSize
	}
	st.frameSize = -1
	if arch != AMD64 || st.end-st.start > maxFunctionBytes {
		return -1
	}
	code := st.module.code(st.start, st.end-st.start)
	locals, ok := localsSize(code)
	// The part of a function that the compiler moved away has no prologue of its own.
	if ok && bytes.Contains(code[:min(len(code), 64)], []byte("\x48\x89\xe5")) { // mov %rsp, %rbp
		st.frameSize = st.plan.savedBytes() + locals
	}
	return st.frameSize
}

// localsSize returns what the one "sub $n, %rsp" in code subtracts. It does not know where
// instructions begin, so it can see one too many, and then only fails.
func localsSize(code []byte) (size int64, ok bool) {
	for ; len(code) >= 4; code = code[1:] {
		if code[0]&0xfa != 0x48 { // REX.W
			continue
		}
		op, modrm, c := code[1], code[2], newCursor(code[3:], 0)
		switch {
		case op == 0x29 && modrm&0xc7 == 0xc4 && code[0]&1 == 0, // sub %reg, %rsp
			op == 0x89 && modrm&0xc7 == 0xc4 && code[0]&1 == 0,             // mov %reg, %rsp
			(op == 0x83 || op == 0x81) && modrm == 0xe4 && code[0] == 0x48: // and $n, %rsp
			return 0, false
		case (op == 0x83 || op == 0x81) && modrm == 0xec && code[0] == 0x48:
			if size != 0 {
				return 0, false
			}
			if size = c.signed(1); op == 0x81 {
				c = newCursor(code[3:], 0)
				size = c.signed(4)
			}
		}
	}
	return size, true
}
