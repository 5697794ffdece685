package bpf

import (
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/test/lab"
)

// load returns the program, and skips only where the host is not meant to offer it.
func load(t testing.TB) *Program {
	t.Helper()
	p, err := Load()
	if err != nil {
		if causeOf(err) == Failed {
			t.Fatal(err)
		}
		lab.Skip(t, err.Error())
	}
	t.Cleanup(func() { p.Close() })
	return p
}

func list(t testing.TB, p *Program, q Query) []Task {
	t.Helper()
	var tasks []Task
	if err := p.Tasks(q, func(task *Task) error { tasks = append(tasks, *task); return nil }); err != nil {
		t.Fatal(err)
	}
	return tasks
}

func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 0, 64)
	return n
}

func procFile(pid, tid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/%s", pid, tid, name))
	return string(text)
}

// procStat returns the name, and the fields so that their indexes are those of proc(5).
func procStat(pid, tid int) (string, []string) {
	text := procFile(pid, tid, "stat")
	end := strings.LastIndexByte(text, ')')
	if end < 0 {
		return "", strings.Fields(strings.Repeat("? ", 52))
	}
	return text[strings.IndexByte(text, '(')+1 : end], append(make([]string, 3), strings.Fields(text[end+1:])...)
}

// fromProc returns got with every field that /proc states replaced by what /proc states.
func fromProc(got Task) Task {
	want, pid, tid := got, got.PID, got.TID
	status := map[string][]string{}
	for line := range strings.Lines(procFile(pid, tid, "status")) {
		key, values, _ := strings.Cut(line, ":")
		status[key] = strings.Fields(values)
	}
	if len(status) == 0 {
		return Task{}
	}
	first := func(key string) uint64 { return number(status[key][0]) }
	want.PID, want.PPID, want.TracerPID = int(first("Tgid")), int(first("PPid")), int(first("TracerPid"))
	want.InnerTID, want.UID = int(number(status["NSpid"][len(status["NSpid"])-1])), uint32(first("Uid"))
	want.Voluntary, want.Involuntary = first("voluntary_ctxt_switches"), first("nonvoluntary_ctxt_switches")
	var stat []string
	want.Comm, stat = procStat(pid, tid)
	want.State, want.Flags, want.StartTicks = stat[3][0], uint32(number(stat[9])), number(stat[22])
	want.LeaderComm, stat = procStat(pid, pid)
	want.ProcessStartTicks = number(stat[22])
	want.HasChildren = procFile(pid, tid, "children") != ""

	want.Stack = &Stack{}
	for line := range strings.Lines(procFile(pid, tid, "stack")) {
		*want.Stack = append(*want.Stack, parseFrame(strings.TrimSpace(strings.TrimPrefix(line, "[<0>]"))))
	}
	want.HasRegs = !got.KernelThread() && want.State != 'Z' && !got.Is32Bit
	want.Syscall, want.Args = -1, [6]uint64{}
	if call := strings.Fields(procFile(pid, tid, "syscall")); len(call) >= 3 && !got.KernelThread() {
		want.Syscall, _ = strconv.Atoi(call[0])
		for i, arg := range call[1 : len(call)-2] {
			want.Args[i] = number(arg)
		}
		if want.HasRegs {
			want.Regs.PC = number(call[len(call)-1])
			want.Regs.Set(unwind.Native().SP(), number(call[len(call)-2]))
		}
	}
	return want
}

// standstill describes the threads of a process in a way that changes whenever one runs. It is empty if one does.
func standstill(pid int) (text string) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		tid := int(number(thread.Name()))
		call := procFile(pid, tid, "syscall") // it waits for the thread to leave its CPU
		status, err := procfile.ParseStatus([]byte(procFile(pid, tid, "status")))
		if err != nil || status.State == 'R' || strings.HasPrefix(call, "running") {
			return ""
		}
		text += fmt.Sprintln(tid, status.State, status.Switches)
	}
	return text
}

// readBoth describes a process by the iterator and by /proc. It reports whether the process stood still meanwhile,
// which it learns from /proc alone: what the iterator says has no part in it.
func readBoth(t *testing.T, p *Program, pid int) (got, want []Task, still bool) {
	before := standstill(pid)
	if before == "" {
		return nil, nil, false
	}
	got, want = list(t, p, Query{PID: pid, Registers: true, Stacks: true}), make([]Task, strings.Count(before, "\n"))
	for i := range min(len(got), len(want)) {
		want[i] = fromProc(got[i])
	}
	return got, want, standstill(pid) == before
}

func compare(t *testing.T, got, want []Task) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d threads, /proc has %d", len(got), len(want))
	}
	for i := range got {
		if !reflect.DeepEqual(got[i], want[i]) || got[i].Running() {
			t.Fatalf("\n got %+v %v\nwant %+v %v", got[i], got[i].Stack, want[i], want[i].Stack)
		}
	}
}

// agree waits until a process stands still, compares the iterator with /proc once, and returns the threads.
func agree(t *testing.T, p *Program, pid int) []Task {
	t.Helper()
	var got, want []Task
	lab.Eventually(t, "the process stands still", func() (still bool) {
		got, want, still = readBoth(t, p, pid)
		return still
	})
	compare(t, got, want)
	return got
}

func source(t testing.TB) *ebpf.CollectionSpec {
	t.Helper()
	spec, err := loadTasks()
	if err != nil {
		t.Fatal(err)
	}
	return spec
}
