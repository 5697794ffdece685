package surfaces

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// Tests are built with cgo wherever there is a C compiler, as "go install" builds the product.
func TestEveryThreadIsConfined(t *testing.T) {
	const marker = "PROCWITNESS_TEST_CONFINE"
	if os.Getenv(marker) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(cmd.Environ(), marker+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	started := make(chan bool)
	for range 4 {
		go func() {
			runtime.LockOSThread()
			started <- true
			<-t.Context().Done()
		}()
		<-started
	}
	if err := confine(); err != nil {
		t.Fatal(err)
	}
	threads, _ := filepath.Glob("/proc/self/task/*/status")
	for _, thread := range threads {
		status, _ := os.ReadFile(thread)
		for _, line := range []string{"CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"} {
			if !strings.Contains(string(status), line) || len(threads) < 5 {
				t.Errorf("%s, one of %d, lacks %q", thread, len(threads), line)
			}
		}
	}
}

func TestAFIFOIsNotTakenForTheKernelLog(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "kmsg")
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := openKernelLog(fifo); observe.OutcomeOf(err).Reason != "not_the_log" {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatShrinksIsAReadError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "library")
	if err := os.WriteFile(path, bytes.Repeat([]byte("ab"), 1<<17), 0o600); err != nil {
		t.Fatal(err)
	}
	files := &moduleFiles{openFiles: &openFiles{begin: func(helper.Step) {}, windows: map[fileWindow][]byte{}}}
	got, buf := files.open(helper.Step{Path: path}, notMapped, func() (int, error) { return procfile.Root.OpenFD(path, unix.O_PATH) }), make([]byte, 3)
	if got.err != nil {
		t.Fatal(got.err)
	}
	_, err := got.file.ReadAt(buf, 1<<17-1)
	want(t, "bab")(string(buf), errors.Join(err, os.Truncate(path, 0)))
	if _, err := got.file.ReadAt(buf, 1<<17); !errors.Is(err, unix.EIO) {
		t.Errorf("got %v", err)
	}
}

func TestNoLinkLeadsOntoAnAutomountOrARemoteMount(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{"net/server", "net/mounted", "nfs"} {
		link := strings.ReplaceAll(dir, "/", "-") + ".debug"
		err := errors.Join(os.MkdirAll(filepath.Join(root, dir), 0o700), os.WriteFile(filepath.Join(root, dir, "a"), nil, 0o600),
			os.Symlink("/"+dir+"/a", filepath.Join(root, link)))
		if err != nil {
			t.Fatal(err)
		}
	}
	mounts := []observe.Mount{{Point: "/net", Type: "autofs"}, {Point: "/net/mounted", Type: "ext4"}, {Point: "/nfs", Type: "nfs4", Device: "0:9"}}
	found := func(name string, cleared ...string) bool {
		fd, err := openTree(procfile.Root, root, mounts, cleared).find(name)
		return err == nil && unix.Close(fd) == nil
	}
	got := []bool{found("/net-server.debug"), found("/nfs.debug"), found("/net-mounted.debug"), found("/nfs.debug", "0:9")}
	want(t, []bool{false, false, true, true})(got, nil)
}
