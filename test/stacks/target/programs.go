//go:build linux

package target

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/lab"
)

// Program is a real program whose every stack can be unwound without a guess.
type Program struct {
	Name string
	Argv func(t testing.TB) []string
	// Want are names on the stack of the thread that blocks, innermost first.
	Want []string
	// Beyond marks a program with stacks that eu-stack cannot finish or runs past the end of. For
	// those, the frames that both give are compared.
	Beyond bool
	// Blind marks a program for which eu-stack has no unwind table, and skips frames.
	Blind bool
}

// Chain is the end of every stack of block.c.
var Chain = []string{"wait_here", "inner", "middle", "outer"}

func cProgram(name, kind string, flags ...string) Program {
	return Program{
		Name: name, Want: slices.Concat(Chain, []string{kind, "main"}),
		Argv: func(t testing.TB) []string { return []string{C(t, flags...), kind} },
	}
}

func goProgram(name, source string, want []string, flags ...string) Program {
	return Program{
		Name: name, Want: slices.Concat(want, []string{"main.main", "runtime.main", "runtime.goexit"}),
		Beyond: true, Blind: slices.Contains(flags, "-ldflags=-s"),
		Argv: func(t testing.TB) []string { return []string{Go(t, source, flags...)} },
	}
}

func installed(name string, want []string, args ...string) Program {
	return Program{Name: name, Want: want, Argv: func(t testing.TB) []string {
		path, err := exec.LookPath("/usr/bin/" + name) // the distribution's, before any wrapper script
		if err != nil {
			path = lab.NeedTool(t, name)
		}
		return append([]string{path}, args...)
	}}
}

// Programs returns the programs. Those in Rust are among them only where rustc works.
func Programs() []Program {
	pureGo := []string{"syscall.read", "main.inner", "main.outer"}
	cgo := []string{"c_wait", "runtime.asmcgocall", "runtime.cgocall", "main.inner"}
	programs := []Program{
		installed("bash", []string{"read", "read_builtin", "execute_command_internal", "main"}, "-c", "f() { read x; }; f"),
		installed("python3", []string{"read", "_PyEval_EvalFrameDefault", "Py_RunMain"}, "-c", "import os; os.read(0, 1)"),
		installed("sleep", []string{"clock_nanosleep", "nanosleep", "__libc_start_main"}, "600"),
		cProgram("c", "plain"),
		cProgram("frame pointers", "plain", "-fno-omit-frame-pointer"),
		cProgram("not PIE", "plain", "-no-pie"),
		cProgram("static", "plain", "-static", "-Wl,--no-eh-frame-hdr"),
		cProgram("static PIE", "plain", "-static-pie"),
		cProgram("debug_frame", "plain", "-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"),
		cProgram("compressed debug_frame", "plain", "-g", "-gz=zlib", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"),
		cProgram("threads", "threads"),
		cProgram("signal handler", "in_handler"),
		cProgram("alternate stack", "on_altstack"),
		{
			Name: "vDSO", Want: []string{"outer", "on_signal", "[vdso]", "in_vdso", "main"},
			Argv: func(t testing.TB) []string { return []string{C(t), "in_vdso"} },
		},
		{
			Name: "c++", Want: []string{"read", "shop::Queue<long>::pop"},
			Argv: func(t testing.TB) []string { return []string{build(t, "c++", "-O2", "-pthread", "block.cc")} },
		},
		goProgram("go", "goblock", pureGo),
		goProgram("go stripped", "goblock", pureGo, "-ldflags=-s"),
		goProgram("go PIE", "goblock", pureGo, "-buildmode=pie", "-ldflags=-s"),
		goProgram("cgo", "cgoblock", cgo),
		goProgram("cgo PIE", "cgoblock", cgo[1:], "-buildmode=pie", "-ldflags=-s"),
		{
			Name: "cgo callback", Beyond: true,
			Want: slices.Concat(cgo, []string{"runtime.cgocallback", "c_call_back", "runtime.asmcgocall", "main.main"}),
			Argv: func(t testing.TB) []string { return []string{Go(t, "cgoblock"), "back"} },
		},
	}
	if runtime.GOARCH == "arm64" {
		programs = append(programs, cProgram("signed returns", "in_handler", "-mbranch-protection=pac-ret+leaf"))
	}
	if exec.Command("rustc", "--version").Run() == nil {
		programs = append(programs, Program{
			Name: "rust", Want: []string{"read", "block::shop::take_order", "block::main"},
			Argv: func(t testing.TB) []string { return []string{build(t, "rustc", "-O", "block.rs")} },
		})
	}
	return programs
}

// Check starts the program, and holds the stacks that collect gives by thread against what the
// source says and what eu-stack prints.
func (p Program) Check(t *testing.T, collect func(pid int) map[int]evidence.Stack) {
	pid := Start(t, p.Argv(t)...)
	blocked := Blocked(pid)
	Stop(t, pid)
	stacks := collect(pid)
	Expect(t, stacks[blocked], evidence.EndComplete, p.Want...)
	for _, tid := range Threads(pid) {
		Expect(t, stacks[tid], evidence.EndComplete)
	}
	if p.Blind {
		return
	}
	t.Run("eu-stack", func(t *testing.T) {
		for tid, theirs := range EUStack(t, pid) {
			ours := Addresses(stacks[tid])
			if p.Beyond {
				// eu-stack does not know that these functions switch stacks or have no caller.
				sound := 1 + slices.IndexFunc(stacks[tid].Frames, func(f evidence.Frame) bool {
					return slices.Contains(strings.Fields("goexit mstart mcall morestack systemstack asmcgocall"), strings.TrimPrefix(f.Function, "runtime."))
				})
				if sound == 0 {
					sound = len(ours)
				}
				ours, theirs = ours[:sound], theirs[:min(sound, len(theirs))]
			}
			if !slices.Equal(ours, theirs) {
				t.Errorf("thread %d: eu-stack gives %v, and we:%s", tid, theirs, Format(stacks[tid]))
			}
		}
	})
}
