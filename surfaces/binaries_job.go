package surfaces

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/symbols"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/weigh"
)

type binariesRequest struct {
	Resume     bool         // only Threads and Budget are set: the rest is as in the last request
	Exe        *helper.Step // set while the build ID is wanted
	ExePath    string
	Devices    []string                   // on which files may be opened
	Gated      []string                   // those of them that are remote
	DebugFiles []string                   // to open before privileges go
	RuledOut   map[string]observe.Outcome // by device or path
	Maps       mappings
	Mounts     []observe.Mount
	Threads    copiedThreads
	Budget     stackBudget
	Data       []unwind.Mapping // files without code that the reader of a runtime needs
	OpenInodes []uint64         // of the files that the process has a descriptor for
}

// stackBudget is what newStackDepth needs.
type stackBudget struct{ Spent, Threads int }

type copiedThread struct {
	Regs   registers
	Copies []copied
}

// unwound is the result for the next thread of a request, or for the executable.
type unwound struct {
	IsExe   bool
	BuildID string
	Outcome observe.Outcome
	Stack   stackRef
	// What would make the stack longer: more memory, all registers, a gated filesystem, or a debug file.
	Want          uint64
	NeedRegisters bool
	WantDevice    string
	WantFile      string
	// Source is set in a record of its own, which follows the stacks so that it cannot delay them.
	Source *foundSource
}

// A helper opens the files of one process, once, and keeps them for the calls that resume.
var (
	openFiles *moduleFiles
	openSpace *unwind.Space
	weighed   int // how many of its stacks have been charged to the budget
)

var binariesJob = helper.Job[binariesRequest, unwound]{Name: "binaries", Risky: true, Run: func(req binariesRequest, out *helper.Stream[unwound]) error {
	if err := openProcess(req, out.Dir(0), out.Begin, out.Send); err != nil {
		return err
	}
	return unwindCopies(openSpace, req.Threads, req.Budget, out)
}}

// openProcess makes a helper ready for a request. exe is given the build ID, if that is wanted.
func openProcess(req binariesRequest, dir procfile.Dir, begin func(helper.Step), exe func(unwound)) error {
	if !req.Resume {
		openFiles = newModuleFiles(req, dir, begin)
		if err := openAndConfine(req, openFiles, exe); err != nil {
			return err
		}
		openSpace = unwind.New(unwind.Native(), req.Maps, openFiles)
	}
	openFiles.begin, openFiles.step = begin, helper.Step{}
	return nil
}

// openAndConfine opens every file first, as opening needs privilege and parsing must not have it. Only the loader's
// list is read before, as it says which files may be opened.
func openAndConfine(req binariesRequest, files *moduleFiles, send func(unwound)) error {
	if len(req.Maps) > 0 {
		files.memory, files.memoryErr = memory.Open(files.dir)
	}
	var exe opened
	if req.Exe != nil {
		exe = files.open(*req.Exe, executable, func() (int, error) { return files.dir.OpenFD("exe", unix.O_PATH) })
	}
	files.openMapped()
	files.openDebugFiles()
	if err := confine(); err != nil {
		return observe.Fail(evidence.StatusSelfError, "cannot_confine", "cannot drop privileges before parsing: "+err.Error())
	}
	if req.Exe != nil {
		record := unwound{IsExe: true}
		if exe.err == nil {
			record.BuildID, exe.err = symbols.BuildID(exe.file, exe.file.size)
		}
		record.Outcome = moduleOutcome(exe.err)
		send(record)
	}
	return nil
}

func unwindCopies(space *unwind.Space, threads []copiedThread, budget stackBudget, out *helper.Stream[unwound]) error {
	stacks, scratch := stackSender[int]{}, scratchReader{file: out.Files[len(out.Files)-1]}
	var (
		buf    []byte
		copies unwind.Memory
	)
	for _, thread := range threads {
		buf, copies = buf[:0], copies[:0]
		for _, piece := range thread.Copies {
			at := len(buf)
			buf = slices.Grow(buf, piece.Span.Len)[:at+piece.Span.Len]
			if _, err := scratch.ReadAt(buf[at:], piece.Offset); err != nil {
				return observe.Fail(evidence.StatusSelfError, "no_scratch_space", err.Error())
			}
			copies = append(copies, unwind.Segment{Addr: piece.Span.Addr, Data: buf[at:]})
		}
		space.NewDepth = newStackDepth(budget.Spent, budget.Threads)
		result := space.Unwind(thread.Regs.unpack(), copies)
		record := unwound{
			Stack:   stacks.ref(result.ID, func() *evidence.Stack { return new(result.Stack) }),
			Outcome: stackOutcome(result), Want: result.Want, NeedRegisters: result.NeedRegisters,
		}
		if first := record.Stack.First; first != nil && result.ID >= weighed {
			budget.Spent, weighed = budget.Spent+weigh.Stack(first), result.ID+1
		}
		if gated, ok := errors.AsType[gatedError](errors.Join(result.Err, result.NameErr)); ok {
			record.WantDevice = gated.device
		}
		if file, ok := errors.AsType[privilegeError](result.NameErr); ok {
			record.WantFile = file.path
		}
		out.Send(record)
	}
	if source := takeSource(space); source != nil {
		out.Send(unwound{Source: source})
	}
	return nil
}

// stackOutcome gives a stack that ended early the status of its cause.
func stackOutcome(result unwind.Result) observe.Outcome {
	if result.Cut {
		return observe.Fail(evidence.StatusTruncated, ReasonSizeLimit, "only the innermost frames fit the collection's budget")
	}
	end := result.Stack.End
	switch end {
	case evidence.EndComplete:
		return moduleOutcome(result.NameErr)
	case evidence.EndModuleUnreadable, evidence.EndCorruptUnwindInfo:
		outcome := moduleOutcome(result.Err)
		if outcome.IsOK() {
			outcome = observe.Fail(evidence.StatusIOError, string(end), "its unwind tables are corrupt")
		}
		if result.Module != nil && !strings.Contains(outcome.Detail, result.Module.Path) {
			outcome.Detail = result.Module.Path + ": " + outcome.Detail
		}
		return outcome
	case evidence.EndLoop, evidence.EndUnmappedAddress, evidence.EndMemoryUnreadable:
		return observe.Fail(evidence.StatusIOError, string(end), "the stack is damaged, or its unwind tables are wrong")
	default:
		return observe.Fail(evidence.StatusTruncated, string(end), "the stack ends early: "+strings.ReplaceAll(string(end), "_", " "))
	}
}

func moduleOutcome(err error) observe.Outcome {
	switch {
	case errors.Is(err, unwind.ErrUnsupported):
		return observe.Fail(evidence.StatusUnsupported, "other_architecture", err.Error())
	case errors.Is(err, unwind.ErrCorrupt):
		return observe.Fail(evidence.StatusIOError, "corrupt_elf", err.Error())
	}
	return observe.OutcomeOf(err)
}
