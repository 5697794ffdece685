package e2e

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func fragile(t *testing.T) string {
	t.Helper()
	return lab.Program(t, "targets", "fragile")
}

// collectUnharmed demands that the target neither ran nor lost its user stack.
func collectUnharmed(t *testing.T, cmd *exec.Cmd, functions ...string) (pid int) {
	t.Helper()
	pid = lab.Hold(t, cmd).Target
	before := settled(t, pid)
	memory := statusLines(fmt.Sprintf("/proc/%d/status", pid), "VmRSS")
	pages := presentStackPages(t, pid)
	b, _ := lab.Collect(t, pid)
	if after := settled(t, pid); after != before || memory != statusLines(fmt.Sprintf("/proc/%d/status", pid), "VmRSS") {
		t.Errorf("the target was\n%sand is\n%s", before, after)
	}
	if after := presentStackPages(t, pid); after != pages {
		t.Errorf("its stack had %d pages, and has %d", pages, after)
	}
	stack := b.Threads[0].UserStack
	for _, name := range append(functions, "main") {
		if stack == nil || !slices.ContainsFunc(b.Stacks[*stack].Frames, func(f evidence.Frame) bool { return f.Function == name }) {
			t.Errorf("no stack with %s: %+v; not ok: %q", name, b.Stacks, lab.Gaps(b))
		}
	}
	return pid
}

func presentStackPages(t *testing.T, pid int) (present int) {
	t.Helper()
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	before, _, _ := strings.Cut(string(maps), "[stack]")
	var start, end int64
	_, _ = fmt.Sscanf(before[strings.LastIndexByte(before, '\n')+1:], "%x-%x", &start, &end)
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		t.Fatal(err)
	}
	defer pagemap.Close()
	page := int64(os.Getpagesize())
	entries := make([]byte, (end-start)/page*8)
	if _, err := pagemap.ReadAt(entries, start/page*8); err != nil {
		t.Fatal(err)
	}
	for entry := range slices.Chunk(entries, 8) {
		present += int(entry[7] >> 7)
	}
	return present
}

func TestAWriteLeaseIsNotBroken(t *testing.T) {
	plugin := filepath.Join(t.TempDir(), "plugin")
	if err := os.WriteFile(plugin, make([]byte, 4096), 0o600); err != nil {
		t.Fatal(err)
	}
	pid := collectUnharmed(t, exec.Command(fragile(t), "lease", plugin))
	if locks, _ := os.ReadFile("/proc/locks"); !strings.Contains(string(locks), fmt.Sprintf("ACTIVE    WRITE %d ", pid)) {
		t.Errorf("the lease is gone:\n%s", locks)
	}
}

// plugin builds a library. Only its .symtab, which is not mapped, names plugin_inner.
func plugin(t *testing.T) string {
	t.Helper()
	library := filepath.Join(t.TempDir(), "plugin.so")
	source := filepath.Join(lab.Root(), "testdata", "targets", "plugin.c")
	if out, err := exec.Command(lab.NeedTool(t, "cc"), "-O2", "-g", "-shared", "-fPIC", "-Wl,-e,plugin_call", "-o", library, source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return library
}

func TestALeaseThatIsNotListedIsNotBroken(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	t.Run("on code that the program mapped", func(t *testing.T) {
		collectUnharmed(t, exec.Command(fragile(t), "plugin", plugin(t)), "plugin_call")
	})
	t.Run("on a debug file", func(t *testing.T) {
		program, debug := stripped(t)
		pid := lab.Hold(t, exec.Command(program, "hidden", debug)).Target
		before := settled(t, pid)
		if locks, _ := os.ReadFile("/proc/locks"); strings.Contains(string(locks), "LEASE") {
			t.Fatalf("the lease is listed:\n%s", locks)
		}
		if lab.Collect(t, pid); vitals(pid) != before {
			t.Errorf("the target was\n%sand is\n%s", before, vitals(pid))
		}
	})
}

func TestALibraryThatTheLoaderMappedIsOpened(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	program, err := elf.Open(fragile(t))
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	loader, _ := program.Section(".interp").Data()
	args := []string{fragile(t), "dlopen", plugin(t)}
	collectUnharmed(t, exec.Command(args[0], args[1:]...), "plugin_inner")
	collectUnharmed(t, exec.Command(strings.TrimRight(string(loader), "\x00"), args...), "plugin_inner")
}

// On overlayfs a library can be leased while it is loaded.
func TestALeasedLibraryOnOverlayfsIsReadFromMemory(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	merged := t.TempDir()
	if err := unix.Mount("overlay", merged, "overlay", 0, "lowerdir="+filepath.Dir(plugin(t))+":"+t.TempDir()); err != nil {
		lab.Skip(t, "needs overlayfs: "+err.Error())
	}
	t.Cleanup(func() { _ = unix.Unmount(merged, unix.MNT_DETACH) })
	cmd := exec.Command(fragile(t), "dlopen", merged+"/plugin.so", "leased")
	collectUnharmed(t, cmd, "plugin_call")
}

func TestAWatcherOfItsOwnDirectoryGetsNoSignal(t *testing.T) {
	program := lab.Publish(t, fragile(t))
	collectUnharmed(t, exec.Command(program, "notify", filepath.Dir(program)))
}

func TestNoPageIsFaultedIn(t *testing.T) { collectUnharmed(t, exec.Command(fragile(t), "untouched")) }

// stripped returns a copy of the target whose symbols are in a debug file beside it.
func stripped(t *testing.T) (program, debug string) {
	t.Helper()
	program = lab.Publish(t, fragile(t))
	debug = program + ".debug"
	for _, args := range [][]string{{"--only-keep-debug", program, debug}, {"--strip-all", "--add-gnu-debuglink", debug, program}} {
		if out, err := exec.Command(lab.NeedTool(t, "objcopy"), args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return program, debug
}

func TestAccessTimesStay(t *testing.T) {
	lab.NeedRoot(t, "only root can read another user's file without a trace")
	program, debug := stripped(t)
	pid, past := lab.Hold(t, exec.Command(program, "untouched")).Target, time.Unix(1e9, 0)
	settled(t, pid)
	for _, file := range []string{program, debug} {
		if os.Chown(file, lab.Nobody, lab.Nobody) != nil || os.Chtimes(file, past, time.Time{}) != nil {
			t.Fatal("cannot prepare ", file)
		}
	}
	if result := lab.Run(t, collectIn(t, lab.RuntimeDir(t), pid)); !strings.Contains(result.Stdout, "wait_for_input") {
		t.Errorf("the debug file was not used: %q", lab.Gaps(result.Bundle(t)))
	}
	for _, file := range []string{program, debug} {
		var st unix.Stat_t
		if err := unix.Stat(file, &st); err != nil || st.Atim.Sec != past.Unix() {
			t.Errorf("%s was last read at %d: %v", file, st.Atim.Sec, err)
		}
	}
}
