package unwind

import "github.com/procwitness/procwitness/evidence"

const (
	maxScanBytes  = 64 << 10
	maxScanTrials = 32
)

// scan finishes a stack whose last frame is addressed by a register that is not known, and reports
// whether it could.
//
// It tries each return address above the stack pointer as that frame's own. Frames are full of
// stale ones, left by calls that have long returned, so a candidate must lead through unwind tables
// and call instructions all the way to the outermost frame. The first that does so must also be
// tied to this function, or the search gives up: see provenBy.
func (w *walker) scan() bool {
	last := w.steps[len(w.steps)-1]
	st, p := last.site, last.site.plan
	if w.looseSP || p == nil || st.end == 0 || p.cfa.how != inRegister || p.ret.how != savedAt || p.ret.offset >= 0 {
		return false
	}
	if _, known := w.regs.Get(int(p.cfa.register)); known {
		return false
	}
	// Whatever the function has saved lies above the stack pointer.
	deepest := p.ret.offset
	for _, r := range p.columns {
		if r.how == savedAt && !w.interrupted {
			deepest = min(deepest, r.offset)
		}
	}
	stack := w.space.mappingAt(last.sp)
	if stack == nil {
		return false
	}
	trials := 0
	for cfa := last.sp - uint64(deepest); cfa-last.sp < maxScanBytes && cfa <= stack.End && trials < maxScanTrials; cfa += 8 {
		ret, end := w.load(cfa+uint64(p.ret.offset), 8)
		if end != goOn {
			return false
		}
		if !w.space.isCode(w.space.strip(ret) - 1) {
			continue
		}
		try := *w
		try.trial, try.guessed = st, true
		if end = try.apply(p, cfa); end == goOn {
			end = try.walk()
		}
		found := try.steps[len(w.steps):]
		if len(found) > 0 {
			trials++
		}
		switch {
		case end == evidence.EndCopyLimit && (try.want >= last.sp && try.want < stack.End || switched(found)):
			w.want = try.want
			return false
		case end == evidence.EndComplete && len(found) > 0 && found[len(found)-1].site.plan.ret.how == undefined:
			if !st.provenBy(w.space.arch, found[0].site, cfa-last.sp) {
				return false
			}
			w.steps = try.steps
			return true
		}
	}
	return false
}

func switched(steps []step) bool {
	for _, s := range steps {
		if s.site.plan.switches {
			return true
		}
	}
	return false
}

// credible reports whether a trial can go on to a frame at st.
func (w *walker) credible(st *site, sp uint64) bool {
	if st.plan == nil {
		return false
	}
	callee := w.steps[len(w.steps)-1]
	if !callee.site.plan.switches && (sp < callee.sp || w.space.mappingAt(sp-1) != w.space.mappingAt(callee.sp)) {
		return false
	}
	if w.interrupted {
		return true
	}
	// A chain of stale frames joins the live ones at the call of the function whose frame now
	// covers them, and so claims that this call went somewhere else.
	if st.calls(w.space.arch, w.trial) && !callee.site.sameFunction(w.trial) {
		return false
	}
	return st.isReturnAddress(w.space.arch) || st.plan.ret.how == undefined
}

func (st *site) sameFunction(other *site) bool {
	return st.module == other.module && st.start == other.start
}

// provenBy reports whether caller is tied to the function at st: it calls that very function, or it
// was found where the function's fixed frame ends.
func (st *site) provenBy(arch Arch, caller *site, frameSize uint64) bool {
	return caller.calls(arch, st) || (arch == AMD64 && st.fixedFrameSize() == int64(frameSize))
}
