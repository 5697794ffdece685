package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Cgroup is a cgroup that a test has made. Its members are in a child, so that the limit is an ancestor's.
type Cgroup struct {
	t   *testing.T
	Dir string
	v1  bool
}

// NewCgroup makes a cgroup with a controller, as version 1 names it, in whichever version the host has.
func NewCgroup(t *testing.T, controller string) Cgroup {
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
		Skip(t, "cannot make a cgroup: "+err.Error())
	}
	g := Cgroup{t, dir, v1}
	t.Cleanup(func() {
		Eventually(t, "the cgroup is removed", func() bool { return os.RemoveAll(dir+"/members") == nil && os.Remove(dir) == nil })
	})
	enable := []byte("+" + strings.TrimPrefix(controller, "blk"))
	if InVM() {
		_ = os.WriteFile(parent+"/cgroup.subtree_control", enable, 0) // a failure shows in the next write
	}
	if !v1 && os.WriteFile(dir+"/cgroup.subtree_control", enable, 0) != nil {
		Skip(t, "needs the cgroup controller "+controller)
	}
	if err := os.Mkdir(dir+"/members", 0o755); err != nil {
		t.Fatal(err)
	}
	return g
}

// Pick returns the text for the cgroup's version.
func (g Cgroup) Pick(v1, v2 string) string {
	if g.v1 {
		return v1
	}
	return v2
}

// Get returns the number in a file, or the one that follows a key there.
func (g Cgroup) Get(file, key string) int {
	g.t.Helper()
	data, err := os.ReadFile(filepath.Join(g.Dir, file))
	fields := strings.Fields(string(data))
	at := slices.Index(fields, key) + 1
	if err != nil || key != "" && at == 0 {
		g.t.Fatalf("%s has no %q: %v", file, key, err)
	}
	n, _ := strconv.Atoi(fields[at])
	return n
}

// Set writes a value to a file.
func (g Cgroup) Set(file string, value any) {
	g.t.Helper()
	if err := os.WriteFile(filepath.Join(g.Dir, file), []byte(fmt.Sprint(value)), 0); err != nil {
		g.t.Fatal(err)
	}
}

// Join makes a command start in the cgroup, as docker exec does.
func (g Cgroup) Join(cmd *exec.Cmd) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", `echo 0 >"$0/members/cgroup.procs" && exec "$@"`, g.Dir}, cmd.Args...)...)
}
