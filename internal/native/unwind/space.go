package unwind

import (
	"cmp"
	"encoding/binary"
	"io"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/dwarf"
)

// MaxDepth is the most frames that a stack has.
const MaxDepth = 512

// Mapping is one line of /proc/PID/maps.
type Mapping struct {
	Start, End, Offset uint64
	Exec               bool
	Path, Device       string
	Inode              uint64
}

// Segment is a copy of the target's memory at Addr.
type Segment struct {
	Addr uint64
	Data []byte
}

// Memory is all that was copied for one thread. Its segments may overlap and come in any order.
type Memory []Segment

// Files opens what a Space reads. Each file is asked for at most once, and the caller closes them.
type Files interface {
	// Open returns the file behind an executable mapping, or for "[vdso]" its image.
	Open(Mapping) (r io.ReaderAt, size int64, err error)
	// OpenDebug returns the file at an absolute path that may be a separate debug file, or an error
	// that wraps fs.ErrNotExist. The path comes from the target. The content is checked before use.
	OpenDebug(path string) (r io.ReaderAt, size int64, err error)
}

// Result is an unwound stack and what would improve it.
type Result struct {
	// Stack shares its frames with every other result of the same ID. Do not change them.
	Stack evidence.Stack
	// ID numbers the distinct stacks of one Space, from 0.
	ID int
	// Want, unless 0, is an address that was needed and is not in the copy: copy from a little below
	// it and unwind again. It is set when the stack ends in copy_limit, and may be set when it ends in
	// missing_register. It can lie on another stack than the first.
	Want uint64
	// NeedRegisters says that a register was missing, so all of them would give a longer stack or one
	// without guessed frames.
	NeedRegisters bool
	// Err says why the stack ends in module_unreadable or corrupt_unwind_info, and Module where. It
	// wraps an error of Files or its readers, ErrUnsupported or ErrCorrupt.
	Err    error
	Module *Mapping
	// NameErr is the first error of Files or its readers that left a frame without a name.
	NameErr error
	// Cut says that the stack ends in depth_limit because of NewDepth.
	Cut bool
	// Highest is the end of the highest word that was read from the copy.
	Highest uint64
}

// Space unwinds the threads of one process, and caches what they share. It is not safe for
// concurrent use.
type Space struct {
	// NoScan turns off the search for a frame whose register is unknown, for a caller who can get
	// the registers. The search may open modules that turn out not to be on the stack.
	NoScan bool
	// NewDepth, unless 0, is the most frames that a stack may have which has not been seen before.
	NewDepth int
	// Shared, if set, has the files that other spaces have parsed, and is given those that this one parses.
	Shared Modules

	arch     Arch
	mappings []Mapping
	files    Files
	modules  map[moduleKey]*module
	sites    map[siteKey]*site
	nextSite uint64
	stacks   map[string]Result

	described    []*site // whose source has not been taken
	sourceBudget dwarf.Budget

	// Buffers that every call reuses.
	steps []step
	key   []byte

	highest uint64 // for Result.Highest
}

// New returns the address space that mappings describe. They must include those of the stacks.
func New(arch Arch, mappings []Mapping, files Files) *Space {
	byStart := func(a, b Mapping) int { return cmp.Compare(a.Start, b.Start) }
	if !slices.IsSortedFunc(mappings, byStart) {
		mappings = slices.SortedFunc(slices.Values(mappings), byStart)
	}
	return &Space{
		arch: arch, mappings: mappings, files: files, sourceBudget: dwarf.Budget{Left: sourceBudget},
		modules: map[moduleKey]*module{}, sites: map[siteKey]*site{}, stacks: map[string]Result{},
	}
}

// Unwind returns the stack of a thread. It has at least one frame, and says how it ended.
func (s *Space) Unwind(regs Regs, mem Memory) Result {
	w := walker{space: s, mem: mem, regs: regs, interrupted: true, steps: s.steps[:0]}
	s.highest = 0
	end := w.walk()
	missing := end == evidence.EndMissingRegister
	if end == evidence.EndMissingRegister && !s.NoScan && w.scan() {
		end = evidence.EndComplete
	}
	s.steps = w.steps
	if s.NewDepth > 0 && len(w.steps) > s.NewDepth {
		if _, seen := s.lookUp(w.steps, end); !seen {
			result := s.intern(w.steps[:s.NewDepth], evidence.EndDepthLimit)
			result.Cut, result.Highest = true, s.highest
			return result
		}
	}
	result := s.intern(w.steps, end)
	result.Want, result.NeedRegisters, result.Highest = w.want, missing && !w.hadAll(regs), s.highest
	return result
}

// lookUp leaves the key of the stack in s.key.
func (s *Space) lookUp(steps []step, end evidence.StackEnd) (Result, bool) {
	s.key = append(append(s.key[:0], end...), 0)
	for _, st := range steps {
		id := st.site.id << 1
		if st.guessed {
			id |= 1
		}
		s.key = binary.AppendUvarint(s.key, id)
	}
	known, ok := s.stacks[string(s.key)]
	return known, ok
}

func (s *Space) intern(steps []step, end evidence.StackEnd) Result {
	if known, ok := s.lookUp(steps, end); ok {
		return known
	}
	r := Result{ID: len(s.stacks), Stack: evidence.Stack{Frames: make([]evidence.Frame, len(steps)), End: end}}
	for i, st := range steps {
		if st.site.frame.Address == "" && st.site.hasFile() {
			s.described = append(s.described, st.site)
		}
		r.Stack.Frames[i] = st.site.describe()
		r.Stack.Frames[i].Guessed = st.guessed
		r.NameErr = cmp.Or(r.NameErr, st.site.nameErr)
	}
	if end == evidence.EndModuleUnreadable || end == evidence.EndCorruptUnwindInfo {
		last := steps[len(steps)-1].site
		r.Err, r.Module = cmp.Or(last.err, errProgram), last.mapping
	}
	s.stacks[string(s.key)] = r
	return r
}

// mappingAt returns the mapping that holds addr, or nil.
func (s *Space) mappingAt(addr uint64) *Mapping {
	low, high := 0, len(s.mappings)
	for low < high {
		switch middle := (low + high) / 2; {
		case addr < s.mappings[middle].Start:
			high = middle
		case addr >= s.mappings[middle].End:
			low = middle + 1
		default:
			return &s.mappings[middle]
		}
	}
	return nil
}

func (s *Space) isCode(addr uint64) bool {
	m := s.mappingAt(addr)
	return m != nil && m.Exec
}

// strip removes a pointer authentication code from a return address. Linux gives a process
// addresses above 48 bits only if it asks for them, and then they are mapped.
func (s *Space) strip(addr uint64) uint64 {
	const bits48, bits52 = 1<<48 - 1, 1<<52 - 1
	if s.arch != ARM64 {
		return addr
	}
	if wide := addr & bits52; wide > bits48 && s.isCode(wide) {
		return wide
	}
	// A kernel with fewer address bits (36, 39, 42 or 47) leaves more of them to the code.
	for _, bits := range [...]uint{48, 47, 42, 39, 36} {
		if short := addr & (1<<bits - 1); s.isCode(short) {
			return short
		}
	}
	return addr & bits48
}
