package unwind

import "github.com/procwitness/procwitness/evidence"

// followFramePointer leaves a frame that has no unwind information, as that of JIT code. The
// register may hold anything, so it must point up this stack, to a return address.
func (w *walker) followFramePointer() evidence.StackEnd {
	s := w.space
	fp, known := w.regs.Get(s.arch.FP())
	if !known {
		return evidence.EndMissingRegister
	}
	sp := w.regs.SP(s.arch)
	if stack := s.mappingAt(sp); stack == nil || fp%8 != 0 || fp < sp-8 || fp >= stack.End-8 {
		return evidence.EndNoUnwindInfo
	}
	ret, end := w.load(fp+8, 8)
	if end != goOn {
		return end
	}
	callerFP, end := w.load(fp, 8)
	if end != goOn {
		return end
	}
	if ret = s.strip(ret); !s.mayReturnTo(ret) {
		return evidence.EndNoUnwindInfo
	}
	w.regs = FromSyscall(s.arch, fp+16, ret)
	w.regs.Set(s.arch.FP(), callerFP)
	// On arm64 the frame record can be anywhere in the frame.
	w.interrupted, w.guessed, w.looseSP = false, true, s.arch == ARM64
	return goOn
}

// looseFrameAddress returns the address of an arm64 frame that was reached by a frame pointer, which
// leaves its stack pointer open.
func (w *walker) looseFrameAddress(p *plan) (uint64, evidence.StackEnd) {
	s, sp := w.space, w.regs.SP(ARM64)
	if p.ret.how != savedAt {
		return 0, evidence.EndNoUnwindInfo
	}
	// If the frame has a record of its own, the frame pointer points to it.
	fp, _ := w.regs.Get(arm64FP)
	for _, r := range p.columns {
		if r.column == arm64FP && r.how == savedAt && r.offset+8 == p.ret.offset && fp >= sp-8 && s.mappingAt(fp) == s.mappingAt(sp) {
			return fp - uint64(r.offset), goOn
		}
	}
	// JIT compilers, unlike C compilers, put the record at the top of the frame.
	if callee := w.steps[len(w.steps)-2].site; callee.hasFile() {
		return 0, evidence.EndNoUnwindInfo
	}
	cfa := sp + uint64(p.cfa.offset)
	ret, end := w.load(cfa+uint64(p.ret.offset), 8)
	if end == goOn && !s.mayReturnTo(s.strip(ret)) {
		end = evidence.EndNoUnwindInfo
	}
	return cfa, end
}

// mayReturnTo reports whether a guessed return address is in code, and follows a call if that code
// has unwind information. Where it has none, as in V8's built-ins, returns are also made by hand.
func (s *Space) mayReturnTo(addr uint64) bool {
	if !s.isCode(addr - 1) {
		return false
	}
	st := s.siteAt(addr, false)
	return st.plan == nil || st.isReturnAddress(s.arch) || st.outermost()
}
