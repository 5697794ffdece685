package bpf

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/test/lab"
)

func TestTasksEqualProc(t *testing.T) {
	p := load(t)
	for scenario, state := range map[string]byte{
		"flock": 'S', "mutex_cycle": 'S', "tcp_send": 'S', "vfork": 'D', "traced": 't', "sigstop": 'T',
		"frozen": 'S', "fsfreeze": 'D', "unkillable": 'D', "zombie": 'Z', "zombie_leader": 'Z', "odd_name": 'S',
	} {
		t.Run(scenario, func(t *testing.T) {
			hang := lab.Start(t, scenario)
			leader := agree(t, p, hang.Target)[0]
			if leader.State != state || leader.Frozen != (scenario == "frozen") {
				t.Errorf("state %c, frozen %v", leader.State, leader.Frozen)
			}
			if (len(*leader.Stack) == 0) != (state == 'Z') {
				t.Errorf("stack %v", *leader.Stack)
			}
			if scenario == "traced" && leader.TracerPID != hang.Culprit {
				t.Errorf("tracer %d, want %d", leader.TracerPID, hang.Culprit)
			}
		})
	}
}

func TestKernelThreadsEqualProc(t *testing.T) {
	p := load(t)
	if name, _ := procStat(2, 2); name != "kthreadd" {
		lab.Skip(t, "needs the host's PID namespace, where kernel threads show")
	}
	if kthreadd := agree(t, p, 2)[0]; !kthreadd.KernelThread() || kthreadd.State != 'S' {
		t.Errorf("got %+v", kthreadd)
	}
	// Workers come, go and change their names, so it takes the first that stands still.
	var got, want []Task
	lab.Eventually(t, "an idle worker stands still", func() bool {
		pids, _ := procfile.Root.Numbers("/proc", 1<<22)
		return slices.ContainsFunc(pids, func(pid int) (still bool) {
			if name, stat := procStat(pid, pid); stat[3] == "I" && strings.Contains(name, "-events") {
				got, want, still = readBoth(t, p, pid)
			}
			return still
		})
	})
	compare(t, got, want)
}

func tids(tasks []Task) []int {
	var ids []int
	for _, task := range tasks {
		ids = append(ids, task.TID)
	}
	slices.Sort(ids)
	return ids
}

func TestQuerySelects(t *testing.T) {
	p := load(t)
	pool, stuck := lab.Start(t, "threads", "300").Target, lab.Start(t, "vfork").Target
	threads := agree(t, p, pool)
	agree(t, p, stuck)
	all, one := tids(threads), threads[7].TID

	for _, c := range []struct {
		query Query
		want  []int
	}{
		{Query{}, append(slices.Clone(all), stuck)},
		{Query{States: "D"}, []int{stuck}},
		{Query{States: "TS", Stacks: true}, all},
		{Query{PID: pool}, all},
		{Query{PID: pool, States: "D"}, nil},
		{Query{PID: pool, TID: one}, []int{one}},
		{Query{TID: one}, []int{one}},
		{Query{PID: stuck, TID: one}, nil},
		{Query{PID: one}, nil},
		{Query{PID: 1 << 30}, nil},
	} {
		slices.Sort(c.want)
		// The second scope is all that a kernel before 6.1 has.
		for _, narrow := range []scope{{tid: uint32(c.query.TID), pid: uint32(c.query.PID)}, {}} {
			var got []Task
			err := p.tasks(c.query, narrow, func(task *Task) error {
				if c.query.PID != 0 || task.PID == pool || task.PID == stuck {
					got = append(got, *task)
				}
				return nil
			})
			if err != nil || !slices.Equal(tids(got), c.want) {
				t.Errorf("%+v in %+v: got %v, %v; want %v", c.query, narrow, tids(got), err, c.want)
			}
		}
	}

	if last := threads[len(threads)-1]; last.Stack != threads[1].Stack {
		t.Errorf("equal stacks are not shared: %v, %v", last.Stack, threads[1].Stack)
	}
	if bare := list(t, p, Query{TID: one})[0]; bare.Stack != nil || bare.HasRegs || bare.Voluntary != threads[7].Voluntary {
		t.Errorf("counters only: %+v", bare)
	}
	for _, bad := range []Query{{States: "d"}, {PID: -1}, {TID: 1<<32 + one}} {
		if err := p.Tasks(bad, func(*Task) error { return nil }); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
	calls, stop := 0, errors.New("stop")
	if err := p.Tasks(Query{PID: pool}, func(*Task) error { calls++; return stop }); !errors.Is(err, stop) || calls != 1 {
		t.Errorf("after an error: %d calls, %v", calls, err)
	}
}

// park starts threads that last until the returned function is called, and returns their IDs.
func park(n int) (ids []int, end func()) {
	release, started := make(chan struct{}), make(chan int)
	for range n {
		go func() {
			runtime.LockOSThread() // so that the thread ends with the goroutine
			started <- unix.Gettid()
			<-release
		}()
		ids = append(ids, <-started)
	}
	return ids, sync.OnceFunc(func() { close(release) })
}

func TestExitingThreadsHideNoOthers(t *testing.T) {
	p := load(t)
	leaving, leave := park(400) // more than one read holds
	defer leave()
	staying, end := park(20)
	defer end()

	seen := map[int]int{}
	err := p.Tasks(Query{PID: os.Getpid(), Stacks: true}, func(task *Task) error {
		if len(seen) == 0 {
			leave()
			lab.Eventually(t, "the threads have exited", func() bool {
				return !slices.ContainsFunc(leaving, func(tid int) bool {
					return tid != os.Getpid() && procFile(os.Getpid(), tid, "stat") != ""
				})
			})
		}
		seen[task.TID]++
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, tid := range staying {
		if seen[tid] != 1 {
			t.Fatalf("thread %d was reported %d times", tid, seen[tid])
		}
	}
}

func TestReadersShareOneProgram(t *testing.T) {
	loaded := load(t)
	var readers sync.WaitGroup
	for _, scenario := range [][]string{{"flock"}, {"threads", "100"}, {"sigstop"}, {"threads", "150"}} {
		pid := lab.Start(t, scenario[0], scenario[1:]...).Target
		want := agree(t, loaded, pid)
		fd, err := unix.FcntlInt(loaded.Files()[0].Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		p, err := Adopt([]*os.File{os.NewFile(uintptr(fd), "inherited")})
		if err != nil {
			t.Fatal(err)
		}
		readers.Go(func() {
			defer p.Close()
			for range 100 {
				i := 0
				err := p.Tasks(Query{PID: pid, Registers: true, Stacks: true}, func(got *Task) error {
					if i++; i > len(want) || !reflect.DeepEqual(*got, want[i-1]) {
						return fmt.Errorf("unexpected task %+v", *got)
					}
					return nil
				})
				if err != nil || i != len(want) {
					t.Errorf("%v: %d of %d threads: %v", scenario, i, len(want), err)
					return
				}
			}
		})
	}
	readers.Wait()
}

func TestTargetInItsOwnPIDNamespace(t *testing.T) {
	p := load(t)
	cmd := exec.Command(lab.Program(t, "hanglab", "hanglab"), "idle")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	lab.Hold(t, cmd)
	if got := agree(t, p, cmd.Process.Pid)[0]; got.InnerTID != 1 || got.PPID != os.Getpid() {
		t.Errorf("got %+v", got)
	}
}

// within runs the calling test again under unshare(1), and reports whether this is that run.
func within(t *testing.T, flags ...string) bool {
	const marker = "PROCWITNESS_TEST_UNSHARED"
	if os.Getenv(marker) != "" {
		return true
	}
	load(t)
	cmd := exec.Command(lab.NeedTool(t, "unshare"), append(flags, "--fork", os.Args[0], "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), marker+"=1", "PROCWITNESS_NO_SKIP=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func TestCallerInAPIDNamespace(t *testing.T) {
	if !within(t, "--pid", "--mount-proc") {
		return
	}
	p := load(t)
	hang := lab.Start(t, "traced")
	if got := agree(t, p, hang.Target)[0]; got.TracerPID != hang.Culprit {
		t.Errorf("tracer %d, want %d", got.TracerPID, hang.Culprit)
	}
	if first := list(t, p, Query{})[0]; first.PID != 1 || os.Getpid() != 1 || first.PPID != 0 {
		t.Errorf("the first task is %+v", first)
	}
}

func TestCallerInATimeNamespace(t *testing.T) {
	const seconds = 1_000_000_000
	if !within(t, "--time", fmt.Sprint("--boottime=", seconds)) {
		return
	}
	if got := agree(t, load(t), lab.Start(t, "idle").Target)[0]; got.StartTicks < 100*seconds {
		t.Errorf("start ticks %d lack the offset", got.StartTicks)
	}
}

func BenchmarkTasks(b *testing.B) {
	p := load(b)
	pid := lab.Start(b, "threads", "10000").Target
	for _, c := range []struct {
		name  string
		query Query
	}{
		{"process", Query{PID: pid, Registers: true, Stacks: true}},
		{"counters", Query{PID: pid}},
		{"host", Query{Stacks: true}},
		{"host-D", Query{States: "D", Stacks: true}},
		{"thread", Query{TID: pid, Registers: true}},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				if err := p.Tasks(c.query, func(*Task) error { return nil }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
