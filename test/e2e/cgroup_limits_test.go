package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// limited is a cgroup that a test has made. Its members are in a child, so that the limit is an ancestor's.
type limited struct {
	t   *testing.T
	dir string
	v1  bool
}

func newLimited(t *testing.T, controller string) limited {
	t.Helper()
	parent := "/sys/fs/cgroup"
	own, _ := os.ReadFile("/proc/self/cgroup")
	_, after, v1 := strings.Cut(string(own), ":"+controller+":")
	if v1 {
		path, _, _ := strings.Cut(after, "\n")
		parent = filepath.Join(parent, controller, path)
	}
	dir, err := os.MkdirTemp(parent, "procwitness-test-")
	if err != nil {
		lab.Skip(t, "cannot make a cgroup: "+err.Error())
	}
	g := limited{t, dir, v1}
	t.Cleanup(func() {
		lab.Eventually(t, "the cgroup is removed", func() bool { return os.RemoveAll(dir+"/members") == nil && os.Remove(dir) == nil })
	})
	if !v1 && os.WriteFile(dir+"/cgroup.subtree_control", []byte("+"+controller), 0) != nil {
		lab.Skip(t, "needs the cgroup controller "+controller)
	}
	if err := os.Mkdir(dir+"/members", 0o755); err != nil {
		t.Fatal(err)
	}
	return g
}

func (g limited) pick(v1, v2 string) string {
	if g.v1 {
		return v1
	}
	return v2
}

// get returns the number in a file, or the one that follows a key there.
func (g limited) get(file, key string) int {
	g.t.Helper()
	data, err := os.ReadFile(filepath.Join(g.dir, file))
	fields := strings.Fields(string(data))
	at := slices.Index(fields, key) + 1
	if err != nil || key != "" && at == 0 {
		g.t.Fatalf("%s has no %q: %v", file, key, err)
	}
	n, _ := strconv.Atoi(fields[at])
	return n
}

func (g limited) set(file string, value int) {
	g.t.Helper()
	if err := os.WriteFile(filepath.Join(g.dir, file), []byte(strconv.Itoa(value)), 0); err != nil {
		g.t.Fatal(err)
	}
}

// join makes a command start in the cgroup, as docker exec does.
func (g limited) join(cmd *exec.Cmd) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", `echo 0 >"$0/members/cgroup.procs" && exec "$@"`, g.dir}, cmd.Args...)...)
}

// leaveFree sets the limit so many bytes above what cannot be reclaimed.
func (g limited) leaveFree(bytes int) {
	prefix := g.pick("total_", "")
	cache := g.get("memory.stat", prefix+"inactive_file") + g.get("memory.stat", prefix+"active_file")
	g.set(g.pick("memory.limit_in_bytes", "memory.max"), g.get(g.pick("memory.usage_in_bytes", "memory.current"), "")-cache+bytes)
	_ = os.WriteFile(filepath.Join(g.dir, g.pick("members/memory.swappiness", "memory.swap.max")), []byte("0"), 0) // there may be no swap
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
			g := newLimited(t, "memory")
			pid := lab.Hold(t, g.join(command(t))).Target
			for _, mib := range []int{8, 16, 32, 64} {
				for _, args := range [][]string{{"collect", strconv.Itoa(pid)}, {"triage"}} {
					t.Run(fmt.Sprintf("%s with %d MiB", args[0], mib), func(t *testing.T) {
						cmd := g.join(lab.Command(t, append(args, "--json")...))
						g.leaveFree(mib << 20)
						result := lab.Run(t, cmd)
						// Under memory.oom.group, a kill of any member would be one of the target too.
						if kills := g.get(g.pick("members/memory.oom_control", "memory.events"), "oom_kill"); kills > 0 {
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
	g := newLimited(t, "memory")
	script := filepath.Join(lab.Root(), "testdata", "targets", "crowd.py")
	pid := lab.Hold(t, g.join(exec.Command(lab.NeedTool(t, "python3"), script))).Target
	before, cmd := settled(t, pid), g.join(lab.Command(t, "collect", strconv.Itoa(pid)))
	g.leaveFree(3 << 20)
	lab.Run(t, cmd)
	if after := vitals(pid); after != before {
		t.Errorf("the target is now\n%.200s", after)
	}
}

func TestACollectionStaysBelowPIDsMax(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	g := newLimited(t, "pids")
	hang := lab.Hold(t, g.join(exec.Command(lab.Program(t, "hanglab", "hanglab"), "flock")))
	used := g.get("pids.current", "")
	for _, free := range []int{8, 12, 16, 20, 24, 32, 80} {
		for _, args := range [][]string{{"collect", strconv.Itoa(hang.Target)}, {"triage"}} {
			t.Run(fmt.Sprintf("%s with %d PIDs", args[0], free), func(t *testing.T) {
				g.set("pids.max", used+free)
				cmd := g.join(lab.Command(t, append(args, "--json")...))
				cmd.Env = append(cmd.Environ(), "GOMAXPROCS=64") // as on a large host
				result := lab.Run(t, cmd)
				b := wantAnswer(t, result, "pids_limit")
				if refused := g.get(g.pick("members/pids.events", "pids.events"), "max"); refused > 0 {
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
