package kinds

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// known returns what the thread's user stack says about its wait. It is the zero value if the stack says nothing.
func (v view) known() knownFrame {
	stack := v.t.UserStack
	if stack == nil {
		return knownFrame{}
	}
	if v.index.meanings[stack] == nil {
		v.index.meanings[stack] = new(lookUp(stack.Frames))
	}
	return *v.index.meanings[stack]
}

func (v view) meaning() meaning { return v.known().meaning }

func lookUp(frames []evidence.Frame) (found knownFrame) {
	// A frame further out than this says what the thread is for, and not what it waits for now.
	const innermost = 12
	for _, frame := range frames[:min(len(frames), innermost)] {
		switch known := knownAs(frame); known.meaning {
		case nothingKnown:
		case awaitsCondition, awaitsCommand:
			found = cmp.Or(found, known)
		case holdsRequests:
			return cmp.Or(found, known)
		default:
			if known.meaning != takesLock || found.meaning == nothingKnown {
				return known
			}
		}
	}
	return found
}

func knownAs(frame evidence.Frame) knownFrame {
	for _, known := range knownFrames {
		if frame.Function != "" && fits(frame.Function, known.function) {
			return known
		}
	}
	return knownFrame{}
}

// program returns the runtime of the process, as far as its stacks and its memory map have been read.
func (v view) program() program {
	if found, known := v.index.programs[v.p.PID]; known {
		return found
	}
	files, functions, seen := map[string]bool{}, map[string]bool{}, map[*evidence.Stack]bool{nil: true}
	for _, m := range v.p.Maps {
		if m.Exec {
			files[path.Base(strings.TrimSuffix(m.Path, " (deleted)"))] = true
		}
	}
	for i := range v.p.Threads {
		if stack := v.p.Threads[i].UserStack; !seen[stack] {
			seen[stack] = true
			for _, frame := range stack.Frames {
				functions[frame.Function] = true
			}
		}
	}
	v.index.programs[v.p.PID] = program{}
	for _, known := range knownRuntimes {
		if anyFits(files, known.file) || anyFits(functions, known.function) {
			v.index.programs[v.p.PID] = known.program
			break
		}
	}
	return v.index.programs[v.p.PID]
}

func anyFits(names map[string]bool, pattern string) bool {
	if pattern == "" {
		return false
	}
	for name := range names {
		if fits(name, pattern) {
			return true
		}
	}
	return false
}

// ProgramSource returns the innermost frame of a stack that DWARF places in the program's own source.
func ProgramSource(p *observe.Process, stack *evidence.Stack) (frame observe.SourceFrame, found bool) {
	if stack == nil || len(p.Source) == 0 {
		return frame, false
	}
	for _, f := range stack.Frames {
		if matchesAny(f.Function, interpreterFunctions...) {
			break
		}
		for _, source := range p.Source[f.SourceKey()].Frames {
			if !source.Library && source.Function != "" {
				return observe.SourceFrame(source), true
			}
		}
	}
	return frame, false
}

// ProgramFunction returns the function of a stack that called into the C library, if it has a name that says
// something. An interpreter's own functions say nothing of its program.
func ProgramFunction(stack *evidence.Stack) string {
	if stack == nil {
		return ""
	}
	i := slices.IndexFunc(stack.Frames, func(f evidence.Frame) bool { return !inLibc(f) })
	if i < 0 || stack.Frames[i].Function == "" || matchesAny(stack.Frames[i].Function, interpreterFunctions...) {
		return ""
	}
	return stack.Frames[i].Function
}

func inLibc(frame evidence.Frame) bool {
	return matchesAny(path.Base(frame.Module), "libc.so*", "libc-*", "libpthread*", "ld-musl*", "[vdso]") ||
		matchesAny(frame.Function, staticLibcFunctions...)
}

func matchesAny(name string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return fits(name, pattern) })
}

// IsSleeper reports whether a program only sleeps for as long as it was told to.
func IsSleeper(name string) bool { return slices.Contains(sleepers, name) }

// IsInterpreter reports whether an executable is one that runs tasks of its own.
func IsInterpreter(exe string) bool {
	return matchesAny(path.Base(strings.TrimSuffix(exe, " (deleted)")), interpreters...)
}
