package packaging_test

import (
	"debug/elf"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"go.yaml.in/yaml/v3"
	"golang.org/x/arch/x86/x86asm"

	"github.com/procwitness/procwitness/internal/kernel/syscalls"
	"github.com/procwitness/procwitness/test/lab"
)

// generic matches the functions that make whichever system call their first argument names.
var generic = regexp.MustCompile(`(?i)^(syscall|.*/(unix|syscall/linux|psx))\.(raw|runtime_do)?(vfork|allthreads)?syscall(\d|noerror)?(\.abi0)?$|/unix\.schedAffinity$`)

const unix = "golang.org/x/sys/unix."

// fromVariable are the functions that take the number from a variable. Each of those numbers is a constant elsewhere.
var fromVariable = []string{"runtime.runPerThreadSyscall", "syscall.forkAndExecInChild1", unix + "fcntl"}

// notNeeded has the calls that are linked in for a library, and that the product does without. It must not call
// these functions itself.
var notNeeded = map[string][]string{
	"syscall.forkAndExecInChild1": {"chroot", "mount"}, // for options of SysProcAttr that are never set
	unix + "PidfdGetfd":           {"pidfd_getfd"},     // a method of mdlayher/socket that is never called
	// Without openat2, filepath-securejoin tries to mount a /proc of its own, and else uses the usual one.
	unix + "Fsopen": {"fsopen"}, unix + "fsconfig": {"fsconfig"}, unix + "Fsmount": {"fsmount"}, unix + "OpenTree": {"open_tree"},
}

// systemCalls returns each call that the program's machine code can make, with a function that makes it. Unlike a trace,
// that includes those of paths which no test takes.
func systemCalls(t *testing.T) map[string]string {
	t.Helper()
	program, err := elf.Open(lab.Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	text := program.Section(".text")
	code, _ := text.Data()
	functions, _ := program.Symbols()
	functions = slices.DeleteFunc(functions, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC })
	names := map[uint64]string{}
	for _, f := range functions {
		names[f.Value] = f.Name
	}
	calls := map[string]string{}
	for _, f := range functions {
		if generic.MatchString(f.Name) {
			continue
		}
		numbers, callees := disassemble(code[f.Value-text.Addr:][:f.Size], f.Value, names)
		for _, number := range numbers {
			switch name := syscalls.Name(number, false); {
			case number == unknown && !slices.Contains(fromVariable, f.Name):
				t.Errorf("%s makes a system call whose number is not a constant", f.Name)
			case number != unknown && !slices.Contains(notNeeded[f.Name], name):
				calls[name] = f.Name
			}
		}
		if strings.HasPrefix(f.Name, "main.") || strings.HasPrefix(f.Name, "github.com/procwitness/") {
			for _, callee := range callees {
				for _, name := range notNeeded[callee] {
					calls[name] = f.Name
				}
			}
		}
	}
	// One each from the runtime, the standard library, x/sys, psx and the product itself.
	for _, name := range []string{"futex", "wait4", "perf_event_open", "capset", "mincore"} {
		if calls[name] == "" {
			t.Errorf("%s is not among %v", name, slices.Sorted(maps.Keys(calls)))
		}
	}
	return calls
}

const unknown = -1

// disassemble returns the numbers of the system calls in one function, and the functions that it calls. Go passes a
// first argument in AX, or to assembly at the top of the stack.
func disassemble(code []byte, addr uint64, names map[uint64]string) (numbers []int, callees []string) {
	var top x86asm.Arg = x86asm.Mem{Base: x86asm.RSP}
	constants := map[x86asm.Arg]int{}
	place := func(arg x86asm.Arg) x86asm.Arg {
		if r, ok := arg.(x86asm.Reg); ok && r >= x86asm.EAX && r <= x86asm.R15L {
			return r - x86asm.EAX + x86asm.RAX
		} else if m, ok := arg.(x86asm.Mem); ok && m.Base == x86asm.RSP && m.Index == 0 && m.Disp == 0 {
			return top
		}
		return arg
	}
	valueOf := func(arg x86asm.Arg) int {
		if constant, ok := arg.(x86asm.Imm); ok {
			return int(constant)
		} else if value, ok := constants[place(arg)]; ok {
			return value
		}
		return unknown
	}
	for len(code) > 0 {
		inst, _ := x86asm.Decode(code, 64) // one that it does not know is passed over byte by byte
		code, addr = code[max(inst.Len, 1):], addr+uint64(max(inst.Len, 1))
		to, from := inst.Args[0], inst.Args[1]
		distance, jumps := to.(x86asm.Rel)
		switch callee := names[addr+uint64(distance)]; {
		case inst.Op == x86asm.SYSCALL:
			numbers = append(numbers, valueOf(x86asm.RAX))
			delete(constants, x86asm.RAX)
		case jumps && callee != "":
			if callees = append(callees, callee); generic.MatchString(callee) && strings.HasSuffix(callee, ".abi0") {
				numbers = append(numbers, valueOf(top))
			} else if generic.MatchString(callee) {
				numbers = append(numbers, valueOf(x86asm.RAX))
			}
			clear(constants)
		case inst.Op == x86asm.MOV:
			constants[place(to)] = valueOf(from)
		case inst.Op == x86asm.XOR && to == from:
			constants[place(to)] = 0
		case inst.Op != x86asm.CMP && inst.Op != x86asm.TEST:
			delete(constants, place(to))
		}
	}
	return numbers, callees
}

func allowedByUnit(t *testing.T) (allowed []string) {
	t.Helper()
	for line := range strings.Lines(read(t, "../systemd/procwitness.service")) {
		if names, ok := strings.CutPrefix(line, "SystemCallFilter="); ok {
			if strings.HasPrefix(names, "~") {
				t.Fatal("this test knows only lists of what is allowed")
			}
			allowed = append(allowed, strings.Fields(names)...)
		}
	}
	for i := 0; i < len(allowed); i++ {
		if group := allowed[i]; strings.HasPrefix(group, "@") && slices.Index(allowed, group) == i {
			listing := lab.Run(t, exec.Command(lab.NeedTool(t, "systemd-analyze"), "syscall-filter", group)).Stdout
			allowed = append(allowed, strings.Fields(regexp.MustCompile(`#.*`).ReplaceAllString(listing, ""))...)
		}
	}
	return allowed
}

// allowedByChart takes Docker's default profile for the runtime's. What it allows depends on the capabilities.
func allowedByChart(t *testing.T) (allowed []string) {
	t.Helper()
	var values struct {
		Context struct {
			Capabilities struct{ Add []string }
			Seccomp      struct{ Type string } `yaml:"seccompProfile"`
		} `yaml:"securityContext"`
	}
	if err := yaml.Unmarshal([]byte(read(t, "../charts/procwitness/values.yaml")), &values); err != nil || values.Context.Seccomp.Type != "RuntimeDefault" {
		t.Fatalf("the chart's profile is %q: %v", values.Context.Seccomp.Type, err)
	}
	var capabilities specs.LinuxCapabilities
	for _, name := range values.Context.Capabilities.Add {
		capabilities.Bounding = append(capabilities.Bounding, "CAP_"+name)
	}
	profile, err := seccomp.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &capabilities}})
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range profile.Syscalls {
		if rule.Action == specs.ActAllow {
			allowed = append(allowed, rule.Names...)
		}
	}
	return allowed
}

func TestEverySystemCallIsAllowed(t *testing.T) {
	t.Parallel()
	calls := systemCalls(t)
	t.Log(len(calls), "system calls")
	for name, list := range map[string]func(*testing.T) []string{"the unit": allowedByUnit, "the chart": allowedByChart} {
		t.Run(name, func(t *testing.T) {
			allowed := list(t)
			for call, function := range calls {
				if !slices.Contains(allowed, call) {
					t.Errorf("%s calls %s, which %s forbids", function, call, name)
				}
			}
		})
	}
}
