package unwind

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
)

const (
	maxScanBytes = 64 << 10
	// maxScanSteps bounds the frames of all candidates together.
	maxScanSteps = 8192
)

// scan finishes a stack whose last frame is addressed by a register that is not known, and reports
// whether it could.
//
// Frames are full of stale return addresses, left by calls that have long returned, and a chain of
// those often unwinds cleanly. So a candidate must both lead to the outermost frame and be tied to
// this function: by lying where its fixed frame ends, or by following a call of it. If a candidate
// that cannot be ruled out comes first, the search gives up.
func (w *walker) scan() bool {
	last := w.steps[len(w.steps)-1]
	st, p, arch := last.site, last.site.plan, w.space.arch
	stack := w.space.mappingAt(last.sp)
	if w.looseSP || stack == nil || p == nil || st.end == 0 || p.cfa.how != inRegister || p.ret.how != savedAt {
		return false
	}
	if _, known := w.regs.Get(int(p.cfa.register)); known {
		return false
	}
	// A thread that stands anywhere else than at a call may be halfway through a prologue or epilogue.
	settled := !st.interrupted || st.followsSyscall()
	if size := st.fixedFrameSize(arch); size > 0 && settled {
		if found, ok := w.try(last.sp + uint64(size)); ok && st.reachedFrom(arch, found[0].site) != never {
			return w.accept(found)
		}
	}
	spent, first := 0, last.sp-uint64(p.ret.offset)
	if settled {
		first = last.sp + uint64(p.savedBytes())
	}
	for cfa := first; w.want == 0 && cfa-first < maxScanBytes && cfa <= stack.End && spent < maxScanSteps; cfa += 8 {
		found, ok := w.try(cfa)
		if spent += len(found); len(found) == 0 {
			continue
		}
		switch link := st.reachedFrom(arch, found[0].site); {
		case link == surely:
			return ok && w.accept(found)
		case ok && link == perhaps:
			return false
		case ok && slices.ContainsFunc(found, func(s step) bool { return s.site.sameFunction(st) }):
			return false // recursion: the next call of this function belongs to another frame
		}
	}
	return false
}

// savedBytes returns how far below the frame address the lowest saved register lies.
func (p *plan) savedBytes() int64 {
	size := -p.ret.offset
	for _, r := range p.columns {
		if r.how == savedAt {
			size = max(size, -r.offset)
		}
	}
	return size
}

func (w *walker) accept(found []step) bool {
	w.steps = append(w.steps, found...)
	return true
}

// try unwinds as if the last frame had the address cfa. It returns the frames beyond, and whether
// they end in one that is known to be outermost. If it takes more memory to tell, it sets w.want.
func (w *walker) try(cfa uint64) (found []step, ok bool) {
	last, s := w.steps[len(w.steps)-1], w.space
	ret, end := w.load(cfa+uint64(last.site.plan.ret.offset), 8)
	if end != goOn || !s.isCode(s.strip(ret)-1) {
		return nil, false
	}
	t := *w
	t.trial, t.guessed = last.site, true
	if end = t.apply(last.site.plan, cfa); end == goOn {
		end = t.walk()
	}
	if found = t.steps[len(w.steps):]; len(found) == 0 {
		return nil, false
	}
	// A stale frame can point anywhere. Only a change of stack is a reason to copy from elsewhere.
	switches := func(s step) bool { return s.site.switches() }
	if end == evidence.EndCopyLimit && (t.want >= last.sp && s.mappingAt(t.want) == s.mappingAt(last.sp) || slices.ContainsFunc(found, switches)) {
		w.want = t.want
	}
	return found, end == evidence.EndComplete && found[len(found)-1].site.outermost()
}

// credible reports whether a trial can go on to a frame at st.
func (w *walker) credible(st *site, sp uint64) bool {
	callee, s := w.steps[len(w.steps)-1], w.space
	if !callee.site.switches() && (sp < callee.sp || s.mappingAt(sp-1) != s.mappingAt(callee.sp)) {
		return false
	}
	if st.plan == nil { // there is no code to check, so it cannot be the first
		return callee.guessed && st.err == nil
	}
	if w.interrupted {
		return true
	}
	// A chain of stale frames joins the live ones at the call of the function whose frame now
	// covers them, and so claims that this call went somewhere else.
	if st.calls(s.arch, w.trial) && !callee.site.sameFunction(w.trial) {
		return false
	}
	return st.isReturnAddress(s.arch) || st.outermost()
}

func (st *site) switches() bool  { return st.plan != nil && st.plan.switches }
func (st *site) outermost() bool { return st.plan != nil && st.plan.ret.how == undefined }

func (st *site) sameFunction(other *site) bool {
	return st.module == other.module && st.start == other.start
}
