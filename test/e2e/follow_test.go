package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// incident is a folder of bundles, and a lock that its programs fight over.
type incident struct {
	t     *testing.T
	dir   string
	flags []string // of collect
}

func eachWay(t *testing.T, test func(incident)) {
	t.Parallel()
	lab.NeedRoot(t, rootForStacks)
	t.Run("here", func(t *testing.T) {
		t.Parallel()
		test(incident{t, t.TempDir(), nil})
	})
	t.Run("remote", func(t *testing.T) {
		t.Parallel()
		test(incident{t, t.TempDir(), []string{"--remote", daemonlab.Start(t, daemonlab.NoRules).Socket}})
	})
}

// lock runs flock(1) under a name, and then sleep(1) under the same. It returns once the lock is held or waited for.
func (in incident) lock(name string) (pid int, end func()) {
	for _, tool := range []string{"flock", "sleep"} {
		daemonlab.Must(in.t, os.MkdirAll(filepath.Join(in.dir, tool+".d"), 0o700))
		_ = os.Symlink(lab.NeedTool(in.t, tool), filepath.Join(in.dir, tool+".d", name)) // it is there after a restart
	}
	cmd := exec.Command(filepath.Join(in.dir, "flock.d", name), "--no-fork", "lock", "sleep.d/"+name, "600")
	cmd.Dir, cmd.SysProcAttr = in.dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	daemonlab.Must(in.t, cmd.Start())
	end = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	in.t.Cleanup(end)
	in.await(cmd.Process.Pid, "locks_lock_inode_wait", "nanosleep")
	return cmd.Process.Pid, end
}

func (in incident) await(pid int, functions ...string) {
	lab.Eventually(in.t, fmt.Sprint(pid, " is in ", functions), func() bool {
		stack, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stack", pid))
		return slices.ContainsFunc(functions, func(f string) bool { return strings.Contains(string(stack), f) })
	})
}

func (in incident) run(code int, args ...string) lab.Result {
	in.t.Helper()
	cmd := lab.Command(in.t, args...)
	cmd.Dir = in.dir
	result := lab.Run(in.t, cmd)
	if result.Code != code {
		in.t.Fatalf("%q: exit %d, want %d\n%s%.2000s", args, result.Code, code, result.Stderr, result.Stdout)
	}
	return result
}

// collect saves a collection, and returns its last bundle.
func (in incident) collect(code int, file string, args ...string) *evidence.Bundle {
	in.t.Helper()
	all := in.run(code, slices.Concat([]string{"collect", "--json", "-o", file, "--surface-timeout", "5s", "--timeout", "30s"}, args, in.flags)...).Bundles(in.t)
	return all[len(all)-1]
}

// follow demands what became of the cause, both in the follow-up and in a diff with the first bundle.
func (in incident) follow(code int, from, to string, want evidence.Change) (*evidence.Bundle, evidence.Diff) {
	in.t.Helper()
	b := in.collect(code, to, "--follows", from)
	in.run(0, "verify", to, "--linked", from)
	var d evidence.Diff
	daemonlab.Must(in.t, json.Unmarshal([]byte(in.run(0, "diff", "first", to).Stdout), &d))
	if len(d.Causes) != 1 || d.Causes[0].Change != want || (len(b.Receipts) == 1) != (want == evidence.ChangeCleared) || len(d.VanishedHypotheses) > 0 {
		in.t.Fatalf("want %s, got the receipts %+v and\n%s", want, b.Receipts, d.Text())
	}
	return b, d
}

func (in incident) close(from string) {
	in.t.Helper()
	in.run(0, "receipt", from, "recurrence_control", "-o", "controlled", "--", "echo", "a time limit")
	in.run(0, "transition", "controlled", "CLOSED", "--closure", "incident_closed", "-o", "closed")
	if shown := in.run(0, "show", "closed").Stdout; !strings.Contains(shown, "CLOSED is complete") {
		in.t.Error(shown)
	}
}

func TestFollowingAProcess(t *testing.T) {
	eachWay(t, func(in incident) {
		_, release := in.lock("holder")
		pid, end := in.lock("waiter")
		in.collect(0, "hang", strconv.Itoa(pid))
		in.run(0, "hypothesis", "hang", "The disk is slow", "--confidence", "0.1", "--falsifier", "It goes on", "--evidence", "host.pressure", "-o", "guess")
		in.run(0, "unknown", "guess", "Who runs it?", "--owner", "me", "--probe", "ask", "--discriminator", "a name", "-o", "first")
		in.follow(0, "first", "still", evidence.ChangePersists)

		release()
		in.await(pid, "nanosleep")
		b, _ := in.follow(0, "still", "after", evidence.ChangeCleared)
		control, _ := evidence.FactsOf[evidence.ControlFacts](b, "follow_up.control")
		if seen := control.Seen[0].Cause; seen.Kind != evidence.KindFileLock || !slices.Contains(seen.Chain[0].Evidence, "host.locks") {
			in.t.Errorf("the control is %+v", seen)
		}
		if b.Unknowns[len(b.Unknowns)-1].ID != "u1" || !slices.ContainsFunc(b.Claims, func(c evidence.Claim) bool { return c.ID == "h1" && c.State == evidence.Open }) {
			in.t.Errorf("carried %+v and %+v", b.Unknowns, b.Claims)
		}
		in.run(0, "resolve", "after", "u1", "--answer", "cron", "-o", "answered")
		in.close("answered")

		end()
		if gone, d := in.follow(4, "first", "gone", evidence.ChangeGone); !gone.Subject.Equal(b.Subject) || d.Receipt.Complete || len(gone.Unknowns) != 1 {
			in.t.Errorf("%s", d.Text())
		}
	})
}

func TestFollowingASelectionAcrossRestarts(t *testing.T) {
	eachWay(t, func(in incident) {
		name := fmt.Sprint("job", len(in.flags), "-", os.Getpid())
		_, release := in.lock("holder")
		old, stop := in.lock(name)
		in.collect(0, "first", "--name", name)

		stop()
		in.follow(4, "first", "empty", evidence.ChangeGone)
		_, stop = in.lock(name)
		in.follow(0, "empty", "again", evidence.ChangeRecurred)
		in.run(1, "receipt", "again", "cause_absent", "--absent", "no waiter", "--control", "follow_up.control", "--evidence", "follow_up.causes")

		stop()
		release()
		fresh, _ := in.lock(name)
		_, d := in.follow(0, "again", "after", evidence.ChangeCleared)
		if p := d.Processes; len(p) != 2 || p[0].PID != old || p[0].Change != evidence.ChangeLeftSelection || p[1].PID != fresh || p[1].Change != evidence.ChangeAdded {
			in.t.Errorf("%+v", p)
		}
		in.close("after")
	})
}

func TestAWaitThatCannotBeReadHasNotCleared(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t, rootForStacks)
	in := incident{t, lab.PublicDir(t), nil}
	_, release := in.lock("holder")
	pid, _ := in.lock("waiter")
	in.collect(0, "first", strconv.Itoa(pid))
	release()
	in.await(pid, "nanosleep")
	daemonlab.Must(t, os.Chmod(filepath.Join(in.dir, "first"), 0o644))
	result := lab.Run(t, lab.Unprivileged(t, lab.Binary(t), "collect", "--follows", filepath.Join(in.dir, "first"), "--json"))
	b := result.Bundle(t)
	facts, _ := evidence.FactsOf[evidence.FollowUpFacts](b, "follow_up.causes")
	if result.Code != 3 || len(b.Receipts) > 0 || facts.Causes[0].Change != evidence.ChangeNotObserved {
		t.Errorf("exit %d with %+v", result.Code, facts)
	}
}
