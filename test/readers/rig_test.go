// Package readers tests the surfaces that sample, watch and date threads and join sockets, each on real processes and through real
// helpers.
package readers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/budget"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
	"github.com/procwitness/procwitness/test/lab"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// rig is a reader with a world, as the collector has them.
type rig struct {
	*surfaces.Reader
	t     *testing.T
	ctx   context.Context
	lane  identity.Lane
	host  identity.Host
	world *observe.World
}

func newRig(t *testing.T) *rig { return newRigWith(t, 30*time.Second) }

// newRigWith returns a rig whose helpers are killed when they make no progress for patience.
func newRigWith(t *testing.T, patience time.Duration) *rig {
	deadline := time.Now().Add(3 * time.Minute)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	r := &rig{t: t, ctx: ctx, world: observe.NewWorld(observe.Host{})}
	r.host = must(r.lane.Host(ctx, time.Minute))
	slots, program := must(budget.Open(lab.RuntimeDir(t), 8)), &surfaces.Program{}
	session := helper.NewSession(slots, patience, deadline)
	r.Reader = surfaces.NewReader(session, r.host, program, func(string) {})
	t.Cleanup(func() {
		if leaks := session.Close(); len(leaks) > 0 {
			t.Errorf("leaked %v", leaks)
		}
		cancel()
		program.Close()
		slots.Close()
	})
	return r
}

// pin reads the threads and the context of a process.
func (r *rig) pin(pid int) *surfaces.Target {
	target := r.Target(r.ctx, must(r.lane.Pin(r.ctx, r.host, pid, time.Minute)))
	r.t.Cleanup(target.Close)
	r.world.Processes[pid] = target.Process
	if r.ListThreads(r.ctx, target); !target.Listed().IsOK() {
		r.t.Fatal(target.Listed())
	}
	r.Threads(r.ctx, target)
	r.Context(r.ctx, r.world, target)
	return target
}

// read reads a surface that must be ok.
func (r *rig) read(target *surfaces.Target, need observe.Need) {
	r.t.Helper()
	r.Read(r.ctx, r.world, target, need)
	if reading := target.Readings.Find(need.Surface); !reading.IsOK() {
		r.t.Fatalf("%s: %s, %s", need.Surface, reading.Status, reading.Detail)
	}
}

func factsOf[Facts any](reading *observe.Reading) (facts Facts) {
	check(json.Unmarshal(reading.Facts, &facts, json.RejectUnknownMembers(true)))
	return facts
}

// start runs a subject of testdata/readers/subjects.c in a folder, and returns its PID.
func start(t *testing.T, dir string, args ...string) int {
	t.Helper()
	cmd := exec.Command(lab.Program(t, "readers", "subjects"), args...)
	cmd.Dir = dir
	return lab.Hold(t, cmd).Target
}

func taskFile(pid, tid int, name string) []byte {
	return must(os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/%s", pid, tid, name)))
}

func status(pid, tid int) procfile.Status {
	return must(procfile.ParseStatus(taskFile(pid, tid, "status")))
}

// awaitSleep waits until a thread is off its CPU, and blocked.
func awaitSleep(t *testing.T, pid, tid int) {
	t.Helper()
	lab.Eventually(t, "the subject sleeps", func() bool {
		return status(pid, tid).State == 'S' && !strings.HasPrefix(string(taskFile(pid, tid, "syscall")), "running")
	})
}

// again runs the calling test once more in a process that prepare sets up, and reports whether this is that run.
func again(t *testing.T, prepare func(args ...string) *exec.Cmd) bool {
	const marker = "PROCWITNESS_TEST_AGAIN"
	if os.Getenv(marker) != "" {
		return true
	}
	lab.NeedRoot(t, "to run the test with other privileges")
	subjects := lab.Publish(t, lab.Program(t, "readers", "subjects"))
	cmd := prepare("-test.run=^" + t.Name() + "$")
	cmd.Env = append(os.Environ(), marker+"=1", "PROCWITNESS_TEST_BIN="+strings.TrimSuffix(subjects, "/subjects"), "TMPDIR=/tmp")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}
