package unwind

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	maxSites = 1 << 16
	// Text from the target is cut after this many bytes, before it is escaped.
	maxFunctionText = 512
	maxModuleText   = 1024
	// entryStub is the length within which a program's entry point has called the C library.
	entryStub = 64
)

type siteKey struct {
	addr uint64
	// interrupted tells the address of the next instruction to run from a return address, which may
	// already belong to the next function.
	interrupted bool
}

// site is all that is known about one address in code, whichever thread is there.
type site struct {
	siteKey
	id      uint64
	mapping *Mapping // nil if the address is not in code
	module  *module
	offset  uint64 // the address within the module
	inside  uint64 // the same, moved back into the call instruction

	plan       *plan
	start, end uint64 // the function, if an FDE describes it
	trampoline bool
	err        error

	// What the scan has learnt from the code.
	call                    callKind
	callee                  uint64
	calleeRead, calleeJumps bool
	frameSize               int64 // 0 until it is worked out, -1 if it is not fixed

	frame   evidence.Frame
	nameErr error
}

func (s *Space) siteAt(addr uint64, interrupted bool) *site {
	key := siteKey{addr, interrupted}
	if known := s.sites[key]; known != nil {
		return known
	}
	if len(s.sites) == maxSites {
		clear(s.sites)
	}
	st := &site{siteKey: key, id: s.nextSite, offset: addr}
	s.nextSite++
	s.sites[key] = st
	back := uint64(1)
	if interrupted {
		back = 0
	}
	m := s.mappingAt(addr - back)
	if m == nil || !m.Exec {
		return st
	}
	st.mapping, st.module, st.offset = m, s.moduleOf(m), addr-m.Start+m.Offset
	if st.err = st.module.err; st.module.file == nil {
		return st
	}
	inside, ok := st.module.file.CodeAddress(st.offset - back)
	if !ok {
		st.module, st.err = &module{}, elffile.Corrupt("no segment holds the mapped code")
		return st
	}
	st.inside, st.offset = inside, inside+back
	st.err = st.findPlan(s.arch)
	return st
}

func (st *site) hasFile() bool { return st.module != nil && st.module.file != nil }

// findPlan asks each source of unwind information in turn. It fails only if none answers and one
// was damaged.
func (st *site) findPlan(arch Arch) error {
	f, failed := st.module.findFDE(ehFrame, st.inside)
	// The kernel's layout of a signal frame is fixed, while the trampolines of musl and Go have no
	// table, and that of arm64's vDSO has none or one that loses the interrupted frame.
	if (f == nil || f.signal || st.mapping.Path == vdso) && isSigreturn(arch, st.module.code(st.offset, 16)) {
		st.plan, st.trampoline = signalPlan(arch), true
		return nil
	}
	at := st.inside
	if f == nil && st.interrupted && st.followsSyscall() {
		// glibc ends the entry of clone before the system call, as it would be wrong for the child.
		// A thread that waits there is the parent, in posix_spawn for example.
		if f, _ = st.module.findFDE(ehFrame, st.inside-3); f != nil {
			at -= 3
		}
	}
	if f == nil {
		fn, err := st.module.names.GoFunc(st.inside)
		if fn != nil {
			st.plan = st.goPlan(arch, fn)
			return nil
		}
		failed = cmp.Or(failed, err)
	}
	for table := debugFrame; f == nil && table <= separateDebugFrame; table++ {
		var err error
		f, err = st.module.findFDE(table, st.inside)
		failed = cmp.Or(failed, err)
	}
	if f == nil {
		if entry := st.module.file.Entry; failed == nil && entry != 0 && st.inside-entry < entryStub {
			st.plan = outermostPlan()
		}
		return failed
	}
	st.start, st.end = f.start, f.end
	st.plan, failed = f.planAt(at)
	return failed
}

// failure returns how a stack ends at a site that has an error.
func (st *site) failure() evidence.StackEnd {
	if st.hasFile() && errors.Is(st.err, ErrCorrupt) {
		return evidence.EndCorruptUnwindInfo
	}
	return evidence.EndModuleUnreadable
}

// describe names the site. That waits until it is in a stack, as it may open a debug file.
func (st *site) describe() evidence.Frame {
	if st.frame.Address != "" {
		return st.frame
	}
	st.frame = evidence.Frame{Module: "[unmapped]", Offset: hex(st.offset), Address: hex(st.addr)}
	if st.mapping != nil {
		st.frame.Module = clipped(cmp.Or(redact.Path(st.mapping.Path), "[anon]"), maxModuleText)
	}
	if st.hasFile() {
		at := st.inside
		if st.trampoline {
			at = st.offset // the handler returns to its first instruction
		}
		var name string
		name, st.nameErr = st.module.names.Name(at, cmp.Or(st.start, at))
		st.frame.Function, st.frame.BuildID = clipped(name, maxFunctionText), st.module.buildID
	}
	return st.frame
}

func hex(v uint64) string { return "0x" + strconv.FormatUint(v, 16) }

func clipped(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	return text.Escape(s)
}
