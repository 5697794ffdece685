package surfaces

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/symbols"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

// parserHeadroom is the address space that parsing may add to the helper's own.
const parserHeadroom = 1 << 30

type binariesRequest struct {
	Resume   bool         // only Threads is set: the rest is as in the last request
	Exe      *helper.Step // set while the build ID is wanted
	ExePath  string
	Devices  []string                   // on which files may be opened
	RuledOut map[string]observe.Outcome // by device or path
	Maps     []unwind.Mapping
	Mounts   []observe.Mount
	Threads  []copiedThread
}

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
	// What would make the stack longer: more memory, all registers, or a gated filesystem.
	Want          uint64
	NeedRegisters bool
	WantDevice    string
}

// A helper opens the files of one process, once, and keeps them for the calls that resume.
var (
	openFiles *moduleFiles
	openSpace *unwind.Space
)

var binariesJob = helper.Job[binariesRequest, unwound]{Name: "binaries", Risky: true, Run: func(req binariesRequest, out *helper.Stream[unwound]) error {
	if !req.Resume {
		openFiles = newModuleFiles(req, out.Dir(0), out.Begin)
		if err := openAndConfine(req, openFiles, out); err != nil {
			return err
		}
		openSpace = unwind.New(unwind.Native(), req.Maps, openFiles)
	}
	openFiles.begin, openFiles.step = out.Begin, helper.Step{}
	return unwindCopies(openSpace, req.Threads, out)
}}

// openAndConfine opens every file first, as opening needs privilege and parsing must not have it.
func openAndConfine(req binariesRequest, files *moduleFiles, out *helper.Stream[unwound]) error {
	var exe opened
	if req.Exe != nil {
		exe = files.open(*req.Exe, func() (int, error) { return out.Dir(0).OpenFD("exe", unix.O_PATH) })
	}
	files.openMapped()
	if err := confine(); err != nil {
		return observe.Fail(evidence.StatusSelfError, "cannot_confine", "cannot drop privileges before parsing: "+err.Error())
	}
	if req.Exe != nil {
		record := unwound{IsExe: true}
		if exe.err == nil {
			record.BuildID, exe.err = symbols.BuildID(exe.file, exe.file.size)
		}
		record.Outcome = moduleOutcome(exe.err)
		out.Send(record)
	}
	return nil
}

func unwindCopies(space *unwind.Space, threads []copiedThread, out *helper.Stream[unwound]) error {
	stacks := stackSender[int]{}
	var (
		buf    []byte
		memory unwind.Memory
	)
	for _, thread := range threads {
		buf, memory = buf[:0], memory[:0]
		for _, piece := range thread.Copies {
			at := len(buf)
			buf = slices.Grow(buf, piece.Span.Len)[:at+piece.Span.Len]
			if _, err := out.Files[1].ReadAt(buf[at:], piece.Offset); err != nil {
				return observe.Fail(evidence.StatusSelfError, "no_scratch_space", err.Error())
			}
			memory = append(memory, unwind.Segment{Addr: piece.Span.Addr, Data: buf[at:]})
		}
		result := space.Unwind(thread.Regs.unpack(), memory)
		record := unwound{
			Stack:   stacks.ref(result.ID, func() *evidence.Stack { return new(result.Stack) }),
			Outcome: stackOutcome(result), Want: result.Want, NeedRegisters: result.NeedRegisters,
		}
		if gated, ok := errors.AsType[gatedError](errors.Join(result.Err, result.NameErr)); ok {
			record.WantDevice = gated.device
		}
		out.Send(record)
	}
	return nil
}

// stackOutcome gives a stack that ended early the status of its cause.
func stackOutcome(result unwind.Result) observe.Outcome {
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

// confine takes every capability from the helper, and bounds its memory.
func confine() error {
	data, err := procfile.Root.Read("/proc/self/statm", nil, 256)
	if err != nil {
		return err
	}
	first, _, _ := strings.Cut(string(data), " ")
	pages, err := strconv.ParseUint(first, 10, 64)
	if err != nil {
		return err
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_AS, &limit); err != nil {
		return err
	}
	size := min(limit.Cur, pages*uint64(os.Getpagesize())+parserHeadroom)
	if err := unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: size, Max: size}); err != nil {
		return fmt.Errorf("setrlimit: %w", err)
	}
	header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	// Without no_new_privs, root would get its capabilities back at exec.
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0)
	if errno == 0 {
		_, _, errno = syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none[0])), 0)
	}
	switch errno {
	case 0:
		return nil
	case syscall.ENOTSUP: // a build with cgo can reach only the thread that parses
		runtime.LockOSThread()
		return errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), unix.Capset(&header, &none[0]))
	default:
		return errno
	}
}
