package unwind

import (
	"bytes"
	"encoding/binary"

	"github.com/procwitness/procwitness/internal/native/symbols"
)

// goPlan follows the frame layout in Go's internal ABI. It returns nil where that does not tell.
func (st *site) goPlan(arch Arch, fn *symbols.GoFunc) *plan {
	interrupted := st.interrupted
	inC := fn.Name == "runtime.asmcgocall" && !interrupted
	switch fn.Name {
	case "runtime.mcall", "runtime.morestack":
		// They leave the goroutine for good, and start afresh at the top of the scheduler's stack.
		if !interrupted {
			return outermostPlan()
		}
		return nil
	case "runtime.sigtramp": // outermost only to Go: a signal frame follows
	default:
		if fn.Outermost {
			return outermostPlan()
		}
	}
	if fn.SwitchesStack && fn.FrameSize <= 0 && !interrupted && !inC {
		return nil
	}
	p := &plan{interrupted: fn.Name == "runtime.asyncPreempt" || fn.Name == "runtime.sigpanic"}
	// size is the distance from the stack pointer to the frame address, and fp from there back to
	// where the frame pointer points.
	size, fp := fn.FrameSize+8, int64(-16)
	p.ret = saved(pcColumn, -8)
	switch {
	case arch == ARM64:
		size = fn.FrameSize
		if p.interrupted { // the runtime pushed the link register before it faked the call
			size += 16
			p.columns = append(p.columns, saved(arm64LR, -16))
		}
		if fp, p.ret = -size-8, saved(pcColumn, -size); fn.FrameSize == 0 {
			p.ret = registerPlus(arm64LR, 0)
		} else if fn.Name == "crosscall2" { // the way in from C lays out its frame by hand
			fp, p.ret = -16, saved(pcColumn, -8)
		}
	case fn.FrameSize < 0: // around vfork, the return address is popped into r12
		p.ret = registerPlus(12, 0)
	}
	p.cfa = registerPlus(arch.SP(), size)
	if fn.FrameSize > 0 {
		p.columns = append(p.columns, saved(arch.FP(), fp))
	}
	switch {
	case inC:
		p.cfa, p.switches = st.cgoFrameAddress(arch, uint64(size)), true
	case fn.SwitchesStack && fn.FrameSize > 0: // the frame pointer stays on the stack that it came from
		p.cfa, p.switches = registerPlus(arch.FP(), -fp), true
	}
	return p
}

// cgoFrameAddress finds the goroutine's stack as runtime.asmcgocall does when C returns. That stack
// may have moved during a callback, so it keeps the goroutine and a depth from g.stack.hi; or, if it
// did not switch stacks, nil and the old stack pointer.
func (st *site) cgoFrameAddress(arch Arch, size uint64) rule {
	const deref, dup, drop, minus, plus, bra, skip, breg, stackHi = 0x06, 0x12, 0x13, 0x1c, 0x23, 0x28, 0x2f, 0x70, 8
	sp, g, depth := byte(breg+arch.SP()), byte(8), byte(0)
	if arch == ARM64 {
		g, depth = 0, 8
	} else if bytes.Contains(st.module.code(st.offset-64, 64), []byte("\x48\x83\xec\x40")) {
		g, depth = 48, 40 // older releases make more room: sub $64, %rsp
	}
	return rule{how: equalsResult, expr: binary.AppendUvarint([]byte{
		sp, g, deref, dup, bra, 7, 0,
		drop, sp, depth, deref, skip, 7, 0,
		plus, stackHi, deref, sp, depth, deref, minus,
		plus,
	}, size)}
}
