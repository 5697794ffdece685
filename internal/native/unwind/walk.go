package unwind

import "github.com/procwitness/procwitness/evidence"

// goOn is the StackEnd of a step that did not end the stack.
const goOn evidence.StackEnd = ""

// step is one frame of a walk.
type step struct {
	site    *site
	sp      uint64
	guessed bool
}

// walker is the state of one thread at the frame that unwinding has reached.
type walker struct {
	space       *Space
	mem         Memory
	regs        Regs
	interrupted bool // regs.PC is not a return address
	// guessed stays set, since every frame beyond a guess rests on it.
	guessed bool
	// looseSP says that the stack pointer is only a lower bound.
	looseSP bool
	steps   []step

	want uint64
	// trial is the site whose caller is being searched for, while a candidate is tried out.
	trial *site
}

// walk adds frames until the stack ends.
func (w *walker) walk() evidence.StackEnd {
	for highest := uint64(0); ; {
		st := w.space.siteAt(w.regs.PC, w.interrupted)
		if st.mapping == nil && !w.interrupted {
			return evidence.EndUnmappedAddress // not shown: it is stack content, not an address
		}
		sp := w.regs.SP(w.space.arch)
		if sp <= highest && w.visited(st, sp) {
			return evidence.EndLoop
		}
		if len(w.steps) == MaxDepth {
			return evidence.EndDepthLimit
		}
		if w.trial != nil && !w.credible(st, sp) {
			return evidence.EndNoUnwindInfo
		}
		highest = max(highest, sp)
		w.steps = append(w.steps, step{st, sp, w.guessed})
		if end := w.leave(st); end != goOn {
			return end
		}
	}
}

func (w *walker) visited(st *site, sp uint64) bool {
	for _, earlier := range w.steps {
		if earlier.sp == sp && earlier.site.addr == st.addr {
			return true
		}
	}
	return false
}

// leave moves to the caller of the frame at st.
func (w *walker) leave(st *site) evidence.StackEnd {
	p := st.plan
	switch {
	case st.err != nil:
		return st.failure()
	case st.mapping == nil && len(w.steps) == 1:
		return evidence.EndUnmappedAddress
	case st.mapping == nil:
		p = justCalledPlan(w.space.arch)
	case p == nil:
		return w.followFramePointer(st)
	case p.ret.how == undefined:
		return evidence.EndComplete
	}
	cfa, end := w.frameAddress(p)
	if end != goOn {
		return end
	}
	return w.apply(p, cfa)
}

func (w *walker) frameAddress(p *plan) (uint64, evidence.StackEnd) {
	if w.looseSP && p.cfa.how == inRegister && p.cfa.register == arm64SP {
		return w.looseFrameAddress(p)
	}
	if p.cfa.how == equalsResult {
		return w.evaluate(p.cfa.expr)
	}
	return w.value(&p.cfa, 0)
}

// apply changes the registers to the caller's. If the stack ends instead, they stay as they are.
func (w *walker) apply(p *plan, cfa uint64) evidence.StackEnd {
	arch := w.space.arch
	pc, end := w.value(&p.ret, cfa)
	if end != goOn {
		return end
	}
	if pc == 0 && !p.interrupted {
		return evidence.EndComplete
	}
	caller := w.regs
	caller.Known &^= 1 << arm64LR // the call overwrote it
	caller.Set(arch.SP(), cfa)
	for i := range p.columns {
		r := &p.columns[i]
		switch v, end := w.value(r, cfa); {
		case end == goOn:
			caller.Set(int(r.column), v)
		case end == evidence.EndCorruptUnwindInfo, end == evidence.EndCopyLimit && w.want >= w.regs.SP(arch):
			return end
		case end == evidence.EndCopyLimit && arch == AMD64 && w.interrupted:
			w.want = 0 // a sample has nothing below the stack pointer, and a register saved there has been popped
		default: // matters only if a later frame needs this register
			caller.Known &^= 1 << r.column
			w.want = 0
		}
	}
	if caller.PC = pc; !p.interrupted {
		caller.PC = w.space.strip(pc)
	}
	w.regs, w.interrupted, w.looseSP, w.guessed = caller, p.interrupted, false, w.guessed || p.guess
	return goOn
}

func (w *walker) value(r *rule, cfa uint64) (uint64, evidence.StackEnd) {
	switch r.how {
	case savedAt:
		return w.load(cfa+uint64(r.offset), 8)
	case equals:
		return cfa + uint64(r.offset), goOn
	case inRegister:
		v, end := w.register(r.register)
		return v + uint64(r.offset), end
	case savedAtExpr:
		addr, end := w.evaluate(r.expr, cfa)
		if end != goOn {
			return 0, end
		}
		return w.load(addr, 8)
	case equalsResult:
		return w.evaluate(r.expr, cfa)
	default:
		return 0, evidence.EndMissingRegister
	}
}

func (w *walker) register(n uint8) (uint64, evidence.StackEnd) {
	if w.space.arch == AMD64 && n == amd64RA { // the rules for PLT stubs read the program counter
		return w.regs.PC, goOn
	}
	if v, known := w.regs.Get(int(n)); known {
		return v, goOn
	}
	return 0, evidence.EndMissingRegister
}

// load reads an integer of up to 8 bytes from the copy.
func (w *walker) load(addr, size uint64) (uint64, evidence.StackEnd) {
	for _, s := range w.mem {
		if at := addr - s.Addr; at < uint64(len(s.Data)) && size <= uint64(len(s.Data))-at {
			if w.space.highest = max(w.space.highest, addr+size); size == 8 {
				return le.Uint64(s.Data[at:]), goOn
			}
			c := newCursor(s.Data[at:], 0)
			return c.Fixed(size), goOn
		}
	}
	if addr == 0 || w.space.mappingAt(addr) == nil || w.space.mappingAt(addr+size-1) == nil {
		return 0, evidence.EndMemoryUnreadable
	}
	w.want = addr
	return 0, evidence.EndCopyLimit
}

// hadAll reports whether regs hold every general register, so that asking again cannot help.
func (w *walker) hadAll(regs Regs) bool {
	if w.space.arch == ARM64 {
		return regs.Known == 1<<numRegs-1
	}
	return uint16(regs.Known) == 0xffff
}
