//go:build linux

package target

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// Program is a real program whose every stack can be unwound without a guess.
type Program struct {
	Name string
	Argv func(t testing.TB) []string
	// Want are names on the stack of the thread that blocks, innermost first.
	Want []string
	// Blind marks a program for which eu-stack is no judge: a Go program without DWARF, where it
	// skips frames, or one with signed return addresses.
	Blind bool
}

// Chain is the end of every stack of block.c.
var Chain = []string{"wait_here", "inner", "middle", "outer"}

func built(build string, want []string, args ...string) Program {
	return Program{
		Name: strings.Join(append([]string{build}, args...), " "), Want: want,
		Blind: strings.Contains(build, "go-"),
		Argv:  func(t testing.TB) []string { return append([]string{Build(t, build)}, args...) },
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

// Programs returns the programs. The one in Rust is among them only where rustc works.
func Programs() []Program {
	c := func(build, kind string, between ...string) Program {
		return built(build, slices.Concat(Chain, between, []string{kind, "main"}), kind)
	}
	goMain := []string{"main.main", "runtime.main", "runtime.goexit"}
	pureGo := slices.Concat([]string{"syscall.read", "main.inner", "main.outer"}, goMain)
	cgo := []string{"c_wait", "runtime.asmcgocall", "runtime.cgocall", "main.inner"}
	programs := []Program{
		installed("bash", []string{"read", "read_builtin", "execute_command_internal", "main"}, "-c", "f() { read x; }; f"),
		installed("python3", []string{"read", "_PyEval_EvalFrameDefault", "Py_RunMain"}, "-c", "import os; os.read(0, 1)"),
		installed("sleep", []string{"clock_nanosleep", "nanosleep", "__libc_start_main"}, "600"),
		c("c", "plain"),
		c("c", "threads"),
		c("c", "in_handler", "on_signal"),
		c("c", "on_altstack", "on_signal"),
		c("c", "in_vdso", "on_signal", "[vdso]"),
		c("c-frame-pointers", "plain"),
		c("c-not-pie", "plain"),
		c("c-static", "in_handler"),
		c("c-static-pie", "plain"),
		c("c-debug-frame", "plain"),
		c("c-debug-frame-zlib", "plain"),
		built("go", pureGo),
		built("go-stripped", pureGo),
		built("go-pie", pureGo),
		built("cgo", slices.Concat(cgo, goMain)),
		built("cgo", slices.Concat(cgo, []string{"runtime.cgocallback", "c_call_back", "runtime.asmcgocall"}, goMain), "callback"),
		built("cgo-pie", slices.Concat(cgo[1:], goMain)),
	}
	if runtime.GOARCH == "arm64" {
		signed := c("arm64-signed", "in_handler")
		signed.Blind = true
		programs = append(programs, signed)
	}
	if prebuilt() != "" {
		return programs
	}
	if exec.Command("rustc", "--version").Run() == nil {
		programs = append(programs, built("rust", []string{"read", "block::shop::take_order", "block::main"}))
	}
	return append(programs, built("c++", []string{"read", "shop::Queue<long>::pop"}))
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
			if last := slices.IndexFunc(stacks[tid].Frames, stopsEUStack); last >= 0 {
				ours, theirs = ours[:last+1], theirs[:min(last+1, len(theirs))]
			}
			if !slices.Equal(ours, theirs) {
				t.Errorf("thread %d: eu-stack gives %v, and we:%s", tid, theirs, Format(stacks[tid]))
			}
		}
	})
}

// stopsEUStack reports whether what eu-stack prints beyond f is unsound. It does not know which of
// Go's functions switch stacks or have no caller, nor arm64's signal frame.
func stopsEUStack(f evidence.Frame) bool {
	name, isRuntime := strings.CutPrefix(f.Function, "runtime.")
	return isRuntime && slices.Contains(strings.Fields("goexit mstart mcall morestack systemstack asmcgocall"), name) ||
		runtime.GOARCH == "arm64" && f.Module == "[vdso]"
}
