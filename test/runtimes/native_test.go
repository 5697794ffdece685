package runtimes_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// buildLocks runs a shell command in which $1 is the source and $2 the program.
func buildLocks(t *testing.T, command string) string {
	t.Helper()
	lab.NeedTool(t, strings.Fields(command)[0])
	program := filepath.Join(t.TempDir(), "locks")
	if out, err := exec.Command("sh", "-ec", command, "sh", fixture("native", "locks.c"), program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func startLocks(t *testing.T, program, scene string) int {
	t.Helper()
	pid, _ := start(t, exec.Command(program, scene))
	if !strings.HasPrefix(scene, "busy") {
		settle(t, pid)
	}
	return pid
}

// placeOf words the line of the fixture that bears a comment.
func placeOf(t *testing.T, function, comment string) string {
	source, _ := os.ReadFile(fixture("native", "locks.c"))
	before, _, found := strings.Cut(string(source), "// "+comment)
	if !found {
		t.Fatal("the fixture has no line with ", comment)
	}
	return fmt.Sprintf("%s (locks.c:%d)", function, 1+strings.Count(before, "\n"))
}

func TestNativeLinesAndInlinedFrames(t *testing.T) {
	const gcc = `gcc -O2 -pthread -o $2 $1 `
	places := []string{placeOf(t, "run", "first call"), placeOf(t, "take_both", "second call"), placeOf(t, "take_second", "second lock")}
	for name, command := range map[string]string{
		"DWARF 5":         gcc + "-gdwarf-5",
		"DWARF 4 zlib":    gcc + "-gdwarf-4 -gz",
		"DWARF 2":         gcc + "-gdwarf-2",
		"64-bit":          gcc + "-g -gdwarf64",
		"link-time":       gcc + "-g -flto",
		"clang":           `clang-14 -O2 -g -ffunction-sections -pthread -o $2 $1`,
		"debug file zstd": gcc + "-g; objcopy --only-keep-debug --compress-debug-sections=zstd $2 $2.debug; objcopy -S --add-gnu-debuglink=$2.debug $2",
	} {
		t.Run(name, func(t *testing.T) {
			pid := startLocks(t, buildLocks(t, command), "recursive")
			file := filepath.Join(t.TempDir(), "bundle.json")
			report := lab.Run(t, lab.Command(t, "collect", fmt.Sprint(pid), "--output", file, "--timeout", "20s", "--surface-timeout", "8s")).Stdout
			if top, _, _ := strings.Cut(report, "\n\n"); !strings.Contains(top, "deadlocked") || !strings.Contains(top, places[2]) {
				t.Fatalf("the verdict lacks the deadlock or %s:\n%s", places[2], report)
			}
			show := func(format string) string {
				out := filepath.Join(t.TempDir(), "out")
				lab.Run(t, lab.Command(t, "show", file, "--format", format, "--output", out))
				data, _ := os.ReadFile(out)
				if z, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
					data, _ = io.ReadAll(z)
				}
				return string(data)
			}
			if folded := show("folded"); !strings.Contains(folded, strings.Join(places, ";")) {
				t.Errorf("the folded stacks lack %q:\n%s", places, folded)
			}
			for format, text := range map[string]string{"text": report, "html": show("html"), "pprof": show("pprof")} {
				if !strings.Contains(text, places[1]) {
					t.Errorf("%s lacks %s", format, places[1])
				}
			}
		})
	}
}

func TestNativeWithoutDWARFHasNoLines(t *testing.T) {
	b, _ := collect(t, startLocks(t, buildLocks(t, "gcc -O2 -pthread -o $2 $1"), "recursive"))
	if lines := b.SourceLines(); len(lines) > 0 || !b.Diagnosis.Cycle {
		t.Errorf("%s, with the lines %v", b.Diagnosis.Summary, lines)
	}
}

func TestLocksOfCLibraries(t *testing.T) {
	type verdict struct {
		kind  evidence.WaitKind
		cycle bool
	}
	deadlock, ownerless := verdict{evidence.KindMutex, true}, verdict{evidence.KindFutex, false}
	for command, scenes := range map[string]map[string]verdict{
		"gcc -O2 -pthread -o $2 $1":            {"writers": deadlock, "reader": ownerless, "busy rwlock": {}},
		"gcc -O2 -pthread -static -s -o $2 $1": {"writers": deadlock},
		"musl-gcc -O2 -static -s -o $2 $1":     {"recursive": deadlock, "plain": ownerless, "busy mutex": {}, "condition": {}},
		"musl-gcc -O2 -o $2 $1":                {"recursive": deadlock, "condition": {}},
	} {
		t.Run(command, func(t *testing.T) {
			program := buildLocks(t, command)
			for scene, want := range scenes {
				pid := startLocks(t, program, scene)
				b, _ := collect(t, pid)
				d := b.Diagnosis
				got := verdict{d.Kind, d.Cycle}
				// A condition variable may be waited on for any purpose, and is no lock.
				if d.Kind == evidence.KindIdle || d.Kind == evidence.KindRunning || scene == "condition" && d.Kind == evidence.KindFutex {
					got.kind = ""
				}
				if blamed := len(d.Culprits) > 0; got != want || blamed != (want.kind != "") {
					t.Errorf("%s: %s, with the culprits %v: %s", scene, d.Kind, d.Culprits, d.Summary)
				}
			}
		})
	}
}

func TestAStaticVariableThatNeedsItself(t *testing.T) {
	const source = `#include <cstdio>
#include <thread>
int &registry();
int load() { std::thread([] { registry(); }).join(); return 1; }
int &registry() { static int once = load(); return once; }
int main() { std::puts("ready"); std::fflush(stdout); return registry(); }`
	program := filepath.Join(t.TempDir(), "plugins")
	build := exec.Command(lab.NeedTool(t, "g++"), "-pthread", "-o", program, "-xc++", "-")
	build.Stdin = strings.NewReader(source)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	pid := startLocks(t, program, "")
	wantBlamed(t, pid, pid, "guard of a static variable", "registry")
}
