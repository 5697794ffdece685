package runtimes_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

var pythonCycle = []string{`debit +debit @debit waits for .* held by audit`, `audit +audit @audit waits for .* held by debit`}

var pythonScenes = []scene{
	{name: "rlock_cycle", want: deadlocked, says: pythonCycle},
	{name: "lock_cycle", want: deadlocked, says: pythonCycle},
	{name: "condition_cycle", want: deadlocked, says: pythonCycle},
	{name: "semaphore_cycle", want: deadlocked, says: pythonCycle},
	{name: "relock", want: deadlocked, says: []string{`load @load waits for a Lock +held by MainThread`}},
	{name: "owner_ended", want: atFault, says: []string{`@owner_ended for an RLock, whose holder has ended`}},
	{name: "join_under_lock", want: deadlocked, says: []string{`@flush waits for a Lock +held by MainThread`, `@join_under_lock`}},
	{name: "log_handler_blocked", want: atFault, says: []string{`@log_handler_blocked waits for an RLock +held by chatty`, `pipe:`}},
	{name: "import_blocked", want: deadlocked, says: []string{`@configure waits for the import of a module +held by MainThread`}},
	{name: "pool_starved", want: deadlocked, says: []string{`@render waits for the result of a future +owed by pool_0, pool_1`}},
	{name: "future_behind_lock", want: deadlocked, says: []string{`@future_behind_lock .* owed by pool_0`, `@save`}},
	{name: "worker_died", want: atFault, says: []string{`@worker_died .* no worker has that work`}},
	{name: "queue_full", want: atFault, says: []string{`@queue_full.* room in a Queue of 1, which is full`, `@upload`}},
	{name: "task_queue_full", want: atFault, says: []string{`@task_queue.* room in an asyncio Queue of 3, which is full`, `@upload_in_task`}},
	{name: "task_queue_full_beside_a_heartbeat", want: atFault, says: []string{`@no_consumer.* room in an asyncio Queue of 3, which is full`}},
	{name: "process_queue_full", want: notAtRest, says: []string{`@process_queue.* room in a multiprocessing Queue of 2, which is full`, `@upload_in_child`}},
	{name: "crowd_behind_lock", want: atFault, says: []string{`@handle.* an asyncio Lock +held by refresh`, `@refresh`}},
	{name: "event_never_set", want: notAtRest, says: []string{`@event_never_set for an Event`}, moves: true},
	{name: "barrier_short", want: notAtRest, says: []string{`@phase +waits for a Barrier`}},
	{name: "gil_held", want: atFault, says: []string{`waits for the GIL +held by call`, `@call`}, moves: true},
	{name: "task_cycle", want: deadlocked, says: []string{`@pay waits for an asyncio Lock +held by refund`, `@refund .* held by pay`}},
	{name: "tasks_take_turns", want: notAtRest, says: []string{`second .* an asyncio Lock +held by first +\[`, `@use`}},
	{name: "task_awaits_thread", want: notAtRest, says: []string{`@task_awaits_thread.* waits for the result of a future`, `@store waits for an RLock`}},
	{name: "future_forgotten", want: notAtRest, says: []string{`fetch @fetch +waits for a future`}},
	{name: "idle_pools", want: atRest, moves: true},
	{name: "idle_loop", want: atRest, says: []string{`and 499 more +consume`}},
	{name: "loaded_threads", want: atRest, moves: true},
	{name: "loaded_loop", want: atRest, moves: true},
	{name: "loaded_process_pool", want: blameless, moves: true},
	{name: "crowd_moves", want: blameless, moves: true},
	{name: "slow_consumer", want: blameless, moves: true},
	{name: "slow_task", want: blameless, moves: true},
	{name: "slower_task", want: blameless},
	{name: "slow_process", want: blameless, moves: true},
	{name: "slow_future", want: blameless},
	{name: "lock_for_a_short_sleep", want: blameless, says: []string{`@throttle; it\s+wakes\s+in`}},
	{name: "semaphore_for_a_short_sleep", want: blameless, says: []string{`@throttle; it\s+wakes\s+in`}},
	{name: "lock_over_many_sleeps", want: atFault, says: []string{`@throttle`}},
}

const planted = "cd7pdz1TtjraDWjyLqH93Ce4_evil_ks"

// plantedBackwards is the secret as a fixture keeps it in variables.
func plantedBackwards() string {
	secret := []byte(planted)
	slices.Reverse(secret)
	return string(secret)
}

func pythonScript() string { return fixture("python", "scenes.py") }

func pythonCommand(python []string, args ...string) *exec.Cmd {
	cmd := exec.Command(python[0], slices.Concat(python[1:], []string{"-B", "-W", "ignore"}, args)...)
	cmd.Env = append(cmd.Environ(), "PLANTED="+planted)
	return cmd
}

// eachPython runs a test on each interpreter, with and without the GIL.
func eachPython(t *testing.T, test func(t *testing.T, python string)) {
	eachVersion(t, "python", "python3", test)
	eachInMatrix(t, "freethreaded", test)
}

func eachInMatrix(t *testing.T, name string, test func(t *testing.T, python string)) {
	if matrixDir == "" {
		return
	}
	dirs, _ := filepath.Glob(filepath.Join(matrixDir, name+"-*"))
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, filepath.Join(dir, "bin", "python3")) })
	}
}

// fewScenes go through every part of a layout. They are all that is run on the versions between the oldest and the newest.
var fewScenes = []string{"rlock_cycle", "lock_cycle", "pool_starved", "task_cycle", "task_awaits_thread", "idle_loop"}

// startPython runs a scene. Unless it moves, it returns when every thread of it and of its workers sleeps.
func startPython(t testing.TB, s scene, command ...string) int {
	t.Helper()
	pid, workers := start(t, pythonCommand(command, pythonScript(), s.name))
	for _, worker := range workers {
		n, _ := strconv.Atoi(worker)
		settle(t, n)
	}
	if !s.moves {
		settle(t, pid)
	}
	return pid
}

// inCalls waits until some threads of a process are all in system calls, at one look.
func inCalls(t *testing.T, pid, threads int, wchan string) {
	t.Helper()
	lab.Eventually(t, "threads wait in "+wchan, func() bool {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/wchan", pid))
		return len(slices.DeleteFunc(files, func(file string) bool {
			text, _ := os.ReadFile(file)
			return !bytes.Contains(text, []byte(wchan))
		})) >= threads
	})
}

func TestPythonScenes(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		between := regexp.MustCompile(`/(python-3\.(9|1[0-4])|freethreaded-3\.13)/`).MatchString(python)
		for _, s := range pythonScenes {
			if between && !slices.Contains(fewScenes, s.name) || s.name == "gil_held" && strings.Contains(python, "/freethreaded-") {
				continue
			}
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				pid := startPython(t, s, python)
				if s.moves && s.want < blameless {
					inCalls(t, pid, 1, "futex")
				}
				b, report := collect(t, pid)
				s.check(t, pythonScript(), b, report)
			})
		}
	})
}

func TestPythonFrames(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		pid, traceback := start(t, pythonCommand([]string{python}, pythonScript(), "shapes"))
		wantNoHarm(t, pid)
		wantNoSecret(t, pid, plantedBackwards(), planted)

		b, _ := collect(t, pid)
		facts := tasksOf(t, b, pid)
		var own []string
		for _, f := range facts.Frames(named(t, facts, "größe")) {
			if !f.Library && f.Function != "<listcomp>" {
				own = append(own, f.Function)
			}
			if want := "__init__ (" + marked(t, pythonScript(), "call_over_lines") + ")"; f.Function == "__init__" && f.String() != want {
				t.Errorf("%s is not %s", f, want)
			}
		}
		if want := slices.Concat([]string{"block", "numbers", "__init__"}, slices.Repeat([]string{"深い"}, 41)); !slices.Equal(own, want) {
			t.Errorf("the frames are %v", own)
		}
		wantTraceback(t, facts, "größe", traceback)
		if spy := oracle("py-spy"); spy != "" && !strings.HasPrefix(facts.Version, "3.15") && !strings.HasSuffix(facts.Version, "t") { // it reads neither
			if got, want := pythonStacks(facts), spyStacks(t, spy, pid); !slices.Equal(got, want) {
				t.Errorf("we read\n%s\nand py-spy\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		}
	})
}

// wantTraceback fails unless a task has the frames that Python gave for it, each as FUNCTION:LINE.
func wantTraceback(t *testing.T, facts *evidence.RuntimeFacts, task string, want []string) {
	t.Helper()
	var got []string
	for _, f := range facts.Frames(named(t, facts, task)) {
		got = append(got, fmt.Sprint(f.Function, ":", f.Line))
	}
	if !slices.Equal(got, want) {
		t.Errorf("we read\n%v\nand Python\n%v", got, want)
	}
}

// comparedFrame leaves out the line of the call that spans several. From 3.12, py-spy gives that of its argument.
func comparedFrame(function, file string, line int) string {
	if function == "__init__" {
		line = 0
	}
	return fmt.Sprintf("%s %s:%d; ", function, file, line)
}

func pythonStacks(facts *evidence.RuntimeFacts) (stacks []string) {
	for _, task := range facts.Tasks {
		stack := ""
		for _, f := range facts.Frames(task) {
			stack += comparedFrame(f.Function, f.File, f.Line)
		}
		stacks = append(stacks, stack)
	}
	return slices.Sorted(slices.Values(stacks))
}

func spyStacks(t *testing.T, spy string, pid int) (stacks []string) {
	var threads []struct {
		Frames []struct {
			Name string `json:"name"`
			File string `json:"filename"`
			Line int    `json:"line"`
		} `json:"frames"`
	}
	out, err := exec.Command(spy, "dump", "--nonblocking", "--json", "--pid", strconv.Itoa(pid)).Output()
	if err == nil {
		err = json.Unmarshal(out, &threads)
	}
	if err != nil {
		t.Fatalf("py-spy: %v", err)
	}
	for _, thread := range threads {
		stack := ""
		for _, f := range thread.Frames {
			if f.File != "__init__" { // the interpreter's own, which no traceback shows
				stack += comparedFrame(f.Name, f.File, f.Line)
			}
		}
		stacks = append(stacks, stack)
	}
	return slices.Sorted(slices.Values(stacks))
}

// The same deadlock, where the interpreter is harder to get at.
func TestPythonInOtherSettings(t *testing.T) {
	python, cycle := systemTool(t, "python3"), pythonScenes[0]
	check := func(t *testing.T, pid int, flags ...string) {
		b, report := collect(t, pid, flags...)
		cycle.check(t, pythonScript(), b, report)
	}
	t.Run("in namespaces, in a chroot", func(t *testing.T) {
		root := t.TempDir()
		outer := startPython(t, cycle, lab.NeedTool(t, "unshare"), "--pid", "--mount", "--net", "--kill-child",
			"sh", "-c", `mount --rbind / "$0" && exec chroot "$0" "$@"`, root, python)
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", outer))
		pid, _ := strconv.Atoi(strings.TrimSpace(string(children)))
		settle(t, pid)
		check(t, pid)
	})
	t.Run("renamed and deleted", func(t *testing.T) {
		program, err := os.ReadFile(python)
		copied := filepath.Join(t.TempDir(), "billing")
		if err != nil || os.WriteFile(copied, program, 0o700) != nil {
			t.Fatal("cannot copy the interpreter", err)
		}
		pid := startPython(t, cycle, "sh", "-c", `exec "$0" "$@"`, copied)
		if err := os.Remove(copied); err != nil {
			t.Fatal(err)
		}
		check(t, pid)
	})
	t.Run("one thread", func(t *testing.T) {
		pid := startPython(t, cycle, python)
		b, _ := collect(t, pid)
		check(t, pid, "--tid", strconv.Itoa(named(t, tasksOf(t, b, pid), "audit").TID))
	})
	t.Run("stopped", func(t *testing.T) {
		pid := startPython(t, cycle, python)
		if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		inCalls(t, pid, 3, "signal")
		wantNoHarm(t, pid)
		b, report := collect(t, pid)
		scene{want: notAtRest, says: []string{`is stopped`, `debit +debit @debit.*waits for an RLock`}}.check(t, pythonScript(), b, report)
	})
}

func TestEveryOutputHasTheProgramsFrames(t *testing.T) {
	pid := startPython(t, scene{name: "task_cycle"}, systemTool(t, "python3"))
	dir, place := t.TempDir(), "pay ("+marked(t, pythonScript(), "pay")+")"
	first, second := filepath.Join(dir, "1.json"), filepath.Join(dir, "2.json")
	for _, file := range []string{first, second} {
		lab.Run(t, lab.Command(t, "collect", strconv.Itoa(pid), "--output", file, "--timeout", "20s", "--surface-timeout", "8s"))
	}
	for _, args := range [][]string{{"show", "--format", "html", first}, {"show", "--format", "folded", first}, {"diff", first, second}} {
		if out := lab.Run(t, lab.Command(t, args...)); !strings.Contains(out.Stdout, place) {
			t.Errorf("%v lacks %s: %s%s", args, place, out.Stdout[:min(len(out.Stdout), 2000)], out.Stderr)
		}
	}
}

func TestPythonReplays(t *testing.T) {
	for _, name := range []string{"future_behind_lock", "task_cycle"} {
		t.Run(name, func(t *testing.T) {
			wantReplay(t, "Python", startPython(t, scene{name: name}, systemTool(t, "python3")))
		})
	}
}

// laterPython returns a copy of an interpreter that says it is 3.99.
func laterPython(t *testing.T, python string) string {
	program, err := os.ReadFile(python)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		t.Fatal(err)
	}
	symbols, _ := file.DynamicSymbols() // without them, the test fails on the status
	for _, symbol := range symbols {
		if symbol.Name == "Py_Version" {
			section := file.Sections[symbol.Section]
			program[symbol.Value-section.Addr+section.Offset+2] = 99
		}
	}
	copied := filepath.Join(t.TempDir(), "python3")
	if err := os.WriteFile(copied, program, 0o700); err != nil {
		t.Fatal(err)
	}
	return copied
}

func TestPythonThatCannotBeRead(t *testing.T) {
	python := systemTool(t, "python3")
	check := func(t *testing.T, pid int, status evidence.Status) {
		b, _ := collect(t, pid)
		if got := lab.Surface(t, b, "process.runtime"); got.Status != status || b.Completeness != evidence.Complete {
			t.Errorf("the bundle is %s, with %+v", b.Completeness, got)
		}
		if d := b.Diagnosis; d.Kind != evidence.KindUnclassified || len(d.Culprits) > 0 {
			t.Errorf("the verdict is %+v", d)
		}
	}
	t.Run("other_version", func(t *testing.T) {
		check(t, startPython(t, scene{name: "serve_for_ever"}, "sh", "-c", `exec "$0" "$@"`, laterPython(t, python)), evidence.StatusUnsupported)
	})
	t.Run("damaged", func(t *testing.T) { check(t, startPython(t, scene{name: "damaged"}, python), evidence.StatusIOError) })
}

func TestOtherProcessesHaveNoRuntime(t *testing.T) {
	b, _ := collect(t, lab.Start(t, "idle").Target)
	if slices.ContainsFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == "process.runtime" }) {
		t.Error("a runtime was looked for")
	}
}
