package unwind

import "github.com/procwitness/procwitness/evidence"

// followFramePointer leaves a frame that has no unwind information, as that of JIT code.
func (w *walker) followFramePointer(st *site) evidence.StackEnd {
	s := w.space
	fp, known := w.regs.Get(s.arch.FP())
	if !known {
		return evidence.EndMissingRegister
	}
	ret, callerFP, end := w.frameRecord(fp)
	sp := fp + 16
	if s.arch == ARM64 && w.interrupted {
		// A link register that points out of this code has not been used for a call yet. Unless it
		// is in the record, the function has made none, and the record is its caller's.
		lr, known := w.regs.Get(arm64LR)
		if lr = s.strip(lr); !known {
			return evidence.EndMissingRegister
		}
		if end != evidence.EndCopyLimit && lr != ret && s.mappingAt(lr) != st.mapping && s.mayReturnTo(lr) {
			ret, callerFP, sp, end = lr, fp, w.regs.SP(ARM64), goOn
		}
	}
	if end != goOn {
		return end
	}
	if !s.mayReturnTo(ret) {
		return evidence.EndNoUnwindInfo
	}
	w.regs = FromSyscall(s.arch, sp, ret)
	w.regs.Set(s.arch.FP(), callerFP)
	// On arm64 the frame record can be anywhere in the frame.
	w.interrupted, w.guessed, w.looseSP = false, true, s.arch == ARM64
	return goOn
}

// frameRecord reads the two words at fp. The register may hold anything, so it must point up this stack.
func (w *walker) frameRecord(fp uint64) (ret, callerFP uint64, end evidence.StackEnd) {
	sp := w.regs.SP(w.space.arch)
	if stack := w.space.mappingAt(sp); stack == nil || fp%8 != 0 || fp < sp-8 || fp >= stack.End-8 {
		return 0, 0, evidence.EndNoUnwindInfo
	}
	if callerFP, end = w.load(fp, 8); end == goOn {
		ret, end = w.load(fp+8, 8)
	}
	return w.space.strip(ret), callerFP, end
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
