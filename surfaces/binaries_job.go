package surfaces

import (
	"errors"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/native/decode"
	"github.com/procwitness/procwitness/internal/native/symbols"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/weigh"
)

// binariesRequest has the result of packCopies as its bulk data.
type binariesRequest struct {
	PID        int
	Resume     bool         // only Exe, Budget and NoSource are set: the files of the process are open
	Exe        *helper.Step // set while the build ID is wanted
	ExePath    string
	Devices    []string                   // on which files may be opened
	Gated      []string                   // those of them that are remote
	DebugFiles []string                   // to open before privileges go
	RuledOut   map[string]observe.Outcome // by device or path
	Maps       mappings
	Mounts     []observe.Mount
	Budget     stackBudget
	NoSource   bool             // the lines of frames are not wanted
	Data       []unwind.Mapping // files without code that the reader of a runtime needs
	OpenInodes []uint64         // of the files that the process has a descriptor for
}

// stackBudget is what newStackDepth needs.
type stackBudget struct{ Spent, Threads int }

// unwound is the result for the next thread of a request, or for the executable.
type unwound struct {
	IsExe   bool
	BuildID string
	Outcome observe.Outcome
	Stack   stackRef
	Used    int // as in snapshot
	Repeats int // how many of the threads that follow have the same result
	// What would make the stack longer: more memory, all registers, a gated filesystem, or a debug file.
	Want          uint64
	NeedRegisters bool
	WantDevice    string
	WantFile      string
	// Source is set in a record of its own, which follows the stacks so that it cannot delay them.
	Source *foundSource
}

var binariesJob = helper.Job[binariesRequest, unwound]{Name: "binaries", Risky: true, Run: func(req binariesRequest, out *helper.Stream[unwound]) error {
	files, err := helperFiles().ready(req, out.Dir(0), out.Begin)
	if err != nil {
		return err
	}
	if req.Exe != nil {
		record, exe := unwound{IsExe: true}, files.exe
		if exe.file != nil {
			record.BuildID, exe.err = symbols.BuildID(exe.file, exe.file.size)
		}
		record.Outcome = moduleOutcome(exe.err)
		out.Send(record)
	}
	if err := unwindCopies(files, req.Budget, out); err != nil || req.NoSource {
		return err
	}
	if source := takeSource(files.space); source != nil {
		out.Send(unwound{Source: source})
	}
	return nil
}}

func unwindCopies(files *moduleFiles, budget stackBudget, out *helper.Stream[unwound]) error {
	space := files.space
	stacks, scratch := stackSender[int]{}, scratchReader{file: out.Files[len(out.Files)-1]}
	var (
		buf    []byte
		copies unwind.Memory
		regs   registers
		list   pieces
	)
	for threads := (decode.Cursor{Data: out.Bulk}); len(threads.Data) > 0; {
		buf, copies = buf[:0], copies[:0]
		regs, list = nextCopy(&threads, list[:0])
		for _, piece := range list {
			at := len(buf)
			buf = slices.Grow(buf, piece.Span.Len)[:at+piece.Span.Len]
			if _, err := scratch.ReadAt(buf[at:], piece.Offset); err != nil {
				return observe.Fail(evidence.StatusSelfError, "no_scratch_space", err.Error())
			}
			copies = append(copies, unwind.Segment{Addr: piece.Span.Addr, Data: buf[at:]})
		}
		space.NewDepth = newStackDepth(budget.Spent, budget.Threads)
		result := space.Unwind(regs.unpack(), copies)
		record := unwound{
			Stack:   stacks.ref(result.ID, func() *evidence.Stack { return new(result.Stack) }),
			Outcome: stackOutcome(result), Want: result.Want, NeedRegisters: result.NeedRegisters,
		}
		if len(copies) == 1 && result.Highest > copies[0].Addr && result.Want == 0 {
			record.Used = int(result.Highest - copies[0].Addr)
		}
		if first := record.Stack.First; first != nil && result.ID >= files.weighed {
			budget.Spent, files.weighed = budget.Spent+weigh.Stack(first), result.ID+1
		}
		if gated, ok := errors.AsType[gatedError](errors.Join(result.Err, result.NameErr)); ok {
			record.WantDevice = gated.device
		}
		if file, ok := errors.AsType[privilegeError](result.NameErr); ok {
			record.WantFile = file.path
		}
		out.SendOrMerge(record, func(last *unwound) bool {
			again := record
			if again.Repeats = last.Repeats; again != *last {
				return false
			}
			last.Repeats++
			return true
		})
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
		if result.Module != nil && !strings.Contains(outcome.Detail, redact.Path(result.Module.Path)) {
			outcome.Detail = redact.Path(result.Module.Path) + ": " + outcome.Detail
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
