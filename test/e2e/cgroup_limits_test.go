package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// leaveFree sets the limit so many bytes above what cannot be reclaimed.
func leaveFree(g lab.Cgroup, bytes int) {
	prefix := g.Pick("total_", "")
	cache := g.Get("memory.stat", prefix+"inactive_file") + g.Get("memory.stat", prefix+"active_file")
	g.Set(g.Pick("memory.limit_in_bytes", "memory.max"), g.Get(g.Pick("memory.usage_in_bytes", "memory.current"), "")-cache+bytes)
	_ = os.WriteFile(filepath.Join(g.Dir, g.Pick("members/memory.swappiness", "memory.swap.max")), []byte("0"), 0) // there may be no swap
}

// wantAnswer demands a sealed bundle with a verdict, in which whatever is missing through our own fault names the limit.
func wantAnswer(t *testing.T, result lab.Result, reason string) *evidence.Bundle {
	t.Helper()
	b := result.Bundle(t)
	if result.Code != 0 && result.Code != 3 || b.Diagnosis == nil || b.Diagnosis.Summary == "" {
		t.Fatalf("exit %d, and the diagnosis %+v\n%s", result.Code, b.Diagnosis, result.Stderr)
	}
	for _, s := range b.Surfaces {
		if s.Status == evidence.StatusSelfError && s.Reason != reason {
			t.Errorf("%s failed with %s: %s", s.ID, s.Reason, s.Detail)
		}
	}
	t.Logf("exit %d, %d threads: %s", result.Code, len(b.Threads), b.Diagnosis.Summary)
	return b
}

func TestATargetSurvivesACollectionInItsMemoryCgroup(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	source := filepath.Join(lab.Root(), "testdata", "targets")
	for name, command := range map[string]func(*testing.T) *exec.Cmd{
		"Go": func(t *testing.T) *exec.Cmd {
			program := filepath.Join(t.TempDir(), "crowd")
			if out, err := exec.Command("go", "build", "-trimpath", "-o", program, source+"/crowd.go").CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			return exec.Command(program)
		},
		"Python": func(t *testing.T) *exec.Cmd { return exec.Command(lab.NeedTool(t, "python3"), source+"/crowd.py") },
		"Java": func(t *testing.T) *exec.Cmd {
			return exec.Command(lab.NeedTool(t, "java"), "-cp", lab.JavaClasses(t, source+"/Crowd.java"), "Crowd")
		},
		"C with 4,000 threads": func(t *testing.T) *exec.Cmd { return exec.Command(fragile(t), "deep", "4000", "12") },
	} {
		t.Run(name, func(t *testing.T) {
			g := lab.NewCgroup(t, "memory")
			pid := lab.Hold(t, g.Join(command(t))).Target
			for _, mib := range []int{8, 16, 32, 64} {
				for _, args := range [][]string{{"collect", strconv.Itoa(pid)}, {"triage"}} {
					t.Run(fmt.Sprintf("%s with %d MiB", args[0], mib), func(t *testing.T) {
						cmd := g.Join(lab.Command(t, append(args, "--json")...))
						leaveFree(g, mib<<20)
						result := lab.Run(t, cmd)
						// Under memory.oom.group, a kill of any member would be one of the target too.
						if kills := g.Get(g.Pick("members/memory.oom_control", "memory.events"), "oom_kill"); kills > 0 {
							t.Fatalf("the OOM killer has ended %d processes, and the target is now\n%.200s", kills, vitals(pid))
						}
						b := wantAnswer(t, result, "memory_limit")
						if mib == 8 && result.Code != 3 {
							t.Errorf("exit %d, though there was no room for a helper", result.Code)
						}
						if args[0] == "collect" && (len(b.Threads) == 0 || b.Threads[0].State == "") {
							t.Error("not even the first thread was read")
						}
					})
				}
			}
		})
	}
}

// Go's runtime alone needs more than this, so there can be no answer.
func TestWithNoMemoryAtAllTheCommandIsKilledAndNotItsTarget(t *testing.T) {
	lab.NeedRoot(t, "it makes a cgroup")
	g := lab.NewCgroup(t, "memory")
	script := filepath.Join(lab.Root(), "testdata", "targets", "crowd.py")
	pid := lab.Hold(t, g.Join(exec.Command(lab.NeedTool(t, "python3"), script))).Target
	before, cmd := settled(t, pid), g.Join(lab.Command(t, "collect", strconv.Itoa(pid)))
	leaveFree(g, 3<<20)
	lab.Run(t, cmd)
	if after := vitals(pid); after != before {
		t.Errorf("the target is now\n%.200s", after)
	}
}

func TestACollectionStaysBelowPIDsMax(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	g := lab.NewCgroup(t, "pids")
	hang := lab.Hold(t, g.Join(exec.Command(lab.Program(t, "hanglab", "hanglab"), "flock")))
	used := g.Get("pids.current", "")
	for _, free := range []int{8, 12, 16, 20, 24, 32, 80} {
		for _, args := range [][]string{{"collect", strconv.Itoa(hang.Target)}, {"triage"}} {
			t.Run(fmt.Sprintf("%s with %d PIDs", args[0], free), func(t *testing.T) {
				g.Set("pids.max", used+free)
				cmd := g.Join(lab.Command(t, append(args, "--json")...))
				cmd.Env = append(cmd.Environ(), "GOMAXPROCS=64") // as on a large host
				result := lab.Run(t, cmd)
				b := wantAnswer(t, result, "pids_limit")
				if refused := g.Get(g.Pick("members/pids.events", "pids.events"), "max"); refused > 0 {
					t.Errorf("the limit refused %d tasks", refused)
				}
				if !slices.ContainsFunc(b.Related, func(r evidence.Related) bool { return r.PID == hang.Culprit }) {
					t.Errorf("the holder, PID %d, was not found", hang.Culprit)
				}
				if free <= 12 && result.Code != 3 {
					t.Errorf("exit %d, though there was no room for a helper", result.Code)
				}
			})
		}
	}
}
