//go:build linux

package stacks

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

// expectNames checks that a process of block.c has its whole stack, with its own names or with none.
func expectNames(t *testing.T, pid int, named bool) {
	t.Helper()
	c := collect(t, pid, nil)
	stack := c.stacks()[pid]
	c.expectStatus(t, pid, evidence.StatusOK, "")
	if named {
		target.Expect(t, stack, evidence.EndComplete, target.Chain...)
		return
	}
	exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	check(t, err)
	target.Expect(t, stack, evidence.EndComplete, exe, exe, exe, exe)
	if slices.ContainsFunc(stack.Frames, func(f evidence.Frame) bool { return f.Module == exe && f.Function != "" }) {
		t.Errorf("want no names in %s:%s", exe, target.Format(stack))
	}
}

// split strips a program, and returns the debug file that it has made beside it.
func split(t *testing.T, program string) string {
	target.Run(t, "objcopy", "--only-keep-debug", program, program+".debug")
	target.Run(t, "objcopy", "--strip-all", program)
	return program + ".debug"
}

func TestDeletedBinary(t *testing.T) {
	program := target.Build(t, "c")
	pid := target.Start(t, program, "plain")
	check(t, os.Rename(target.Build(t, "c-static"), program)) // as an upgrade does
	expectNames(t, pid, true)
}

// contained runs a static program as /block in root, with a mount namespace of its own.
func contained(t *testing.T, root string) int {
	lab.NeedRoot(t, "it makes a mount namespace")
	cmd := exec.Command("/block", "plain")
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Unshareflags: syscall.CLONE_NEWNS}
	return target.StartCommand(t, cmd)
}

func TestOtherMountNamespace(t *testing.T) {
	lab.NeedRoot(t, "it mounts")
	// At the same path, the collector sees another program.
	decoy := target.Build(t, "c-static")
	script := `mount -t tmpfs none "${2%/*}" && cp "$1" "$2" && exec "$2" plain`
	cmd := exec.Command(lab.NeedTool(t, "sh"), "-c", script, "sh", target.Build(t, "c"), decoy)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	expectNames(t, target.StartCommand(t, cmd), true)
}

func TestDebugFileByBuildID(t *testing.T) {
	program := target.Build(t, "c-static")
	debug, root := split(t, program), filepath.Dir(program)
	id := regexp.MustCompile(`Build ID: (..)(\w+)`).FindStringSubmatch(target.Run(t, "readelf", "-n", program))
	place := filepath.Join(root, "usr/lib/debug/.build-id", id[1], id[2]+".debug")
	check(t, os.MkdirAll(filepath.Dir(place), 0o755))
	pid := contained(t, root)

	for _, c := range []struct {
		name  string
		named bool
		put   func() error
	}{
		{"absent", false, func() error { return nil }},
		{"of another build", false, func() error { return os.Rename(split(t, target.Build(t, "c-static-pie")), place) }},
		{"a FIFO", false, func() error { return syscall.Mkfifo(place, 0o644) }},
		{"a link that leaves the root", false, func() error { return os.Symlink(debug, place) }},
		{"a link within the root", true, func() error { return os.Symlink("/block.debug", place) }},
		{"in place", true, func() error { return os.Link(debug, place) }},
	} {
		check(t, os.RemoveAll(place))
		check(t, c.put())
		t.Run(c.name, func(t *testing.T) { expectNames(t, pid, c.named) })
	}
}

func TestDebugLink(t *testing.T) {
	for _, build := range []string{"c", "c-no-build-id"} {
		t.Run(build, func(t *testing.T) {
			program := target.Build(t, build)
			debug := split(t, program)
			target.Run(t, "objcopy", "--add-gnu-debuglink="+debug, program)
			pid := target.Start(t, program, "plain")
			expectNames(t, pid, true)
			check(t, os.Rename(split(t, target.Build(t, "c-frame-pointers")), debug))
			expectNames(t, pid, false)
		})
	}
}

func TestMiniDebugInfo(t *testing.T) {
	program := target.Build(t, "c")
	debug := split(t, program)
	target.Run(t, "xz", debug)
	target.Run(t, "objcopy", "--add-section", ".gnu_debugdata="+debug+".xz", program)
	expectNames(t, target.Start(t, program, "plain"), true)
}
