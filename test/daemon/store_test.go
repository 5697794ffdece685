package daemon_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/server"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func TestAHundredKillsDuringWritesLoseAndTearNothing(t *testing.T) {
	target := lab.Start(t, "idle").Target
	d := dl.Start(t, dl.NoRules)
	d.Collect(target)
	var (
		mu      sync.Mutex
		acked   = map[string][]byte{}
		cursor  string
		listed  []client.Entry
		cut     int
		random  = rand.New(rand.NewPCG(1, 2))
		tempDir = filepath.Join(d.StateDir, "tmp")
	)
	for round := range 100 {
		// What a follower has seen must stay as it was, and its cursor must stay good.
		page, err := d.Client.List(t.Context(), client.Query{After: cursor})
		dl.Must(t, err)
		if page.Reset || page.Removed > 0 {
			t.Fatalf("round %d: %+v", round, page)
		}
		listed, cursor = append(listed, page.Bundles...), page.Next

		watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		dl.Must(t, err)
		_, err = unix.InotifyAddWatch(watch, tempDir, unix.IN_CREATE)
		dl.Must(t, err)
		events := os.NewFile(uintptr(watch), "inotify")
		var clients sync.WaitGroup
		for range 2 {
			clients.Go(func() {
				for {
					got, err := d.Client.Collect(t.Context(), client.Request{PID: target, Engine: "procfs"})
					if err != nil {
						return
					}
					if mu.Lock(); got.StoreError == "" {
						acked[got.Bundles[0].Bundle.ID()] = got.Bundles[0].Data
					}
					mu.Unlock()
				}
			})
		}
		dl.Must(t, events.SetReadDeadline(time.Now().Add(time.Minute)))
		// Kill as the second, third or fourth write begins, or a moment into it.
		for writes, buffer := 2+random.IntN(3), make([]byte, 4096); writes > 0; writes -= bytes.Count(buffer, []byte(".json.zst")) {
			clear(buffer)
			_, err := events.Read(buffer)
			dl.Must(t, err)
		}
		time.Sleep(time.Duration(random.IntN(2)*random.IntN(2000)) * time.Microsecond)
		d.Stop(syscall.SIGKILL)
		clients.Wait()
		events.Close()
		if left, _ := os.ReadDir(tempDir); len(left) > 0 {
			cut++
		}
		d.Start()
	}
	all := d.List(client.Query{})
	for i, e := range all {
		sealed, err := d.Client.Pull(t.Context(), e.ID)
		dl.Must(t, err)
		if want, ok := acked[e.ID]; (ok && !bytes.Equal(want, sealed.Data)) || (i < len(listed) && listed[i].Cursor+listed[i].ID != e.Cursor+e.ID) {
			t.Errorf("bundle %d, %s, has changed", i, e.ID)
		}
		delete(acked, e.ID)
	}
	files, _ := os.ReadDir(filepath.Join(d.StateDir, "bundles"))
	t.Logf("%d bundles; %d kills left a half-written file", len(all), cut)
	if len(acked) > 0 || len(files) != len(all) || len(all) < 100 || cut == 0 {
		t.Errorf("%d acknowledged bundles are lost; %d files, %d listed; %d writes were cut", len(acked), len(files), len(all), cut)
	}
	lab.Eventually(t, "the leftovers are gone", func() bool { left, _ := os.ReadDir(tempDir); return len(left) == 0 })
}

// onPrivateDisk prepares a daemon whose state is on a filesystem of its own, and a way to give
// orders to that filesystem's guardian.
func onPrivateDisk(t *testing.T, config string) (d *dl.Daemon, order func(string)) {
	lab.NeedRoot(t, "it mounts and freezes a filesystem")
	for _, tool := range []string{"unshare", "mkfs.ext4", "fsfreeze", "mountpoint"} {
		lab.NeedTool(t, tool)
	}
	dir := t.TempDir()
	d = dl.New(t, config)
	guardian := exec.Command("unshare", "-m", "./disk.sh", dir)
	guardian.Stderr, guardian.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	stdin, err := guardian.StdinPipe()
	dl.Must(t, err)
	stdout, err := guardian.StdoutPipe()
	dl.Must(t, err)
	dl.Must(t, guardian.Start())
	t.Cleanup(func() { _ = stdin.Close(); _ = guardian.Wait() })
	replies := bufio.NewScanner(stdout)
	if !replies.Scan() {
		lab.Skip(t, "needs a loop device and a mount namespace")
	}
	d.StateDir = fmt.Sprintf("/proc/%d/root%s/mnt/state", guardian.Process.Pid, dir)
	return d, func(order string) {
		if fmt.Fprintln(stdin, order); !replies.Scan() {
			t.Fatal("the guardian failed to " + order)
		}
	}
}

func health(t *testing.T, d *dl.Daemon) server.Health {
	t.Helper()
	return dl.Decode[server.Health](t, d.Ask("/healthz", ""))
}

// fill leaves only some room on the daemon's disk, and returns the directory that takes the rest.
func fill(t *testing.T, d *dl.Daemon, room int) string {
	fillers := filepath.Join(filepath.Dir(d.StateDir), "fillers")
	dl.Must(t, os.MkdirAll(fillers, 0o700))
	spare := filepath.Join(fillers, "spare")
	dl.Must(t, os.WriteFile(spare, make([]byte, room), 0o600))
	for size := 1 << 20; size >= 1024; {
		name := filepath.Join(fillers, fmt.Sprint(rand.Int64()))
		if err := os.WriteFile(name, make([]byte, size), 0o600); errors.Is(err, syscall.ENOSPC) {
			size /= 2
		} else {
			dl.Must(t, err)
		}
	}
	dl.Must(t, os.Truncate(spare, 0))
	return fillers
}

func TestADiskThatTheStoreFills(t *testing.T) {
	d, _ := onPrivateDisk(t, dl.NoRules)
	target := lab.Start(t, "idle").Target
	fill(t, d, 200<<10)
	d.Start()
	for i := range 40 {
		if _, problem := d.Collect(target); problem != "" {
			t.Fatalf("bundle %d: %s", i, problem)
		}
	}
	kept := len(d.List(client.Query{}))
	// Another program takes all the room that is made, and must not get the whole store.
	for range kept {
		fill(t, d, 0)
		d.Collect(target)
	}
	if left := len(d.List(client.Query{})); kept == 40 || left < kept/3 {
		t.Errorf("%d bundles fitted, and %d are left", kept, left)
	}
}

func TestWhatAFullDiskRefusedIsNotDone(t *testing.T) {
	t.Parallel()
	target := lab.Start(t, "idle").Target
	d, _ := onPrivateDisk(t, quickScans)
	d.Start()
	d.List(client.Query{})
	fillers := fill(t, d, 0)
	d.Reload(quickScans + rule("mine", "S", fmt.Sprint(".pid == ", target)))
	firing := webhook("firing", "a1", "2030-01-01T00:00:00Z", fmt.Sprintf(`"pid": "%d"`, target))
	for range 2 {
		expectProblem(t, "an alert", d.Ask("/v1/alertmanager", firing), 503, "no space left")
	}
	awaitProblem(t, d, metrics.CauseRule, "not stored")
	dl.Must(t, os.RemoveAll(fillers))
	if a := d.Ask("/v1/alertmanager", firing); !strings.Contains(a.Body, `"collected"`) || len(d.List(client.Query{Origin: "alert"})) != 2 {
		t.Errorf("%+v", a)
	}
	lab.Eventually(t, "the hang is stored", func() bool { return len(d.List(client.Query{Origin: "rule", PID: target})) == 1 })
}

func TestAnAlertOnAFrozenDiskIsCollectedOnceAndAcknowledgedLater(t *testing.T) {
	t.Parallel()
	d, order := onPrivateDisk(t, dl.NoRules)
	firing := webhook("firing", "a1", "2030-01-01T00:00:00Z", fmt.Sprintf(`"pid": "%d"`, lab.Start(t, "idle").Target))
	d.Start()
	d.List(client.Query{})
	order("freeze")
	expectProblem(t, "an alert", d.Ask("/v1/alertmanager", firing), 503, "did not answer")
	expectProblem(t, "its repeat", d.Ask("/v1/alertmanager", firing), 503, "still waiting")
	order("thaw")
	lab.Eventually(t, "the backlog is stored", func() bool { return d.Metric("procwitness_store_backlog_bundles") == 0 })
	if a := d.Ask("/v1/alertmanager", firing); !strings.Contains(a.Body, `"repeated"`) || len(d.List(client.Query{})) != 2 {
		t.Errorf("%+v", a)
	}
}

func TestASelectionThatRetentionCutsIsNotCalledStored(t *testing.T) {
	d := dl.Start(t, dl.NoRules+"[store]\nmax_bundles = 1\n")
	got, err := d.Client.Collect(t.Context(), client.Request{Tree: lab.Start(t, "idle").Target})
	if err != nil || !strings.Contains(got.StoreError, "max_bundles") {
		t.Errorf("%q, %v", got.StoreError, err)
	}
}

func TestAFullDisk(t *testing.T) {
	d, _ := onPrivateDisk(t, dl.NoRules)
	target := lab.Start(t, "idle").Target
	d.Start()
	first, _ := d.Collect(target)
	fillers := fill(t, d, 0)
	stdout, stderr, code := dl.CLI(t, "collect", "--remote", d.Socket, "--json", fmt.Sprint(target))
	if code != exitFor(first.Bundle.Completeness) || !strings.Contains(stdout, `"signature":"`) || !strings.Contains(stderr, "did not store") || !strings.Contains(stderr, "no space left") {
		t.Errorf("exit %d: %s", code, stderr)
	}
	_, err := d.Client.Pull(t.Context(), first.Bundle.ID())
	dl.Must(t, err)
	if h := health(t, d); h.Status != server.Degraded || d.Metric("procwitness_store_up") != 0 || d.Metric("procwitness_store_lost_bundles_total") != 1 {
		t.Errorf("%+v", h)
	}
	dl.Must(t, os.RemoveAll(fillers))
	if _, problem := d.Collect(target); problem != "" || len(d.List(client.Query{})) != 2 || d.Metric("procwitness_store_up") != 1 {
		t.Errorf("with room again: %s", problem)
	}
}

func TestAFrozenDisk(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before the first start", "before a restart", "while running"} {
		t.Run(when, func(t *testing.T) {
			d, order := onPrivateDisk(t, dl.NoRules)
			target, stored := lab.Start(t, "idle").Target, 0
			var old client.Sealed
			if when != "before the first start" {
				d.Start()
				old, _ = d.Collect(target)
				stored++
			}
			if when == "before a restart" {
				d.Stop(syscall.SIGTERM)
			}
			order("freeze")
			if when != "while running" {
				d.Start()
			}
			d.Collect(target)
			goroutines := d.Metric("go_goroutines")
			for range 20 {
				if sealed, problem := d.Collect(target); !strings.Contains(problem, "did not answer") || (sealed.Bundle.Seal.Signature != nil) != (stored > 0) {
					t.Fatalf("%q, signature %v", problem, sealed.Bundle.Seal.Signature)
				}
			}
			lab.Eventually(t, "no goroutine is left over", func() bool { return d.Metric("go_goroutines") <= goroutines })
			if h := health(t, d); h.Status != server.Degraded || d.Metric("procwitness_store_backlog_bundles") != 21 {
				t.Errorf("%+v", h)
			}
			if stored > 0 {
				_, err := d.Client.Pull(t.Context(), old.Bundle.ID())
				dl.Must(t, err)
			}
			order("thaw")
			lab.Eventually(t, "the backlog is stored", func() bool { return int(d.Metric("procwitness_store_bundles")) == stored+21 })
			if sealed, problem := d.Collect(target); problem != "" || sealed.Bundle.Seal.Signature == nil {
				t.Errorf("after the thaw: %q", problem)
			}
		})
	}
}

func TestWhatWaitsForAFrozenDiskOutlastsTheDaemon(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	d, order := onPrivateDisk(t, quickLooks+"for = '1s'\ncapture = false")
	target := lab.Start(t, "idle").Target
	d.Start()
	d.Collect(target)
	order("freeze")
	thaw := sync.OnceFunc(func() { order("thaw") })
	defer thaw()
	hang := lab.Start(t, "flock")
	awaitEpisode(t, d, hang.Target, isOpen)
	hang.Release()
	ended := awaitEpisode(t, d, hang.Target, isOver)
	var waiting []client.Sealed
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		sealed, problem := d.Collect(target)
		if waiting = append(waiting, sealed); problem == "" {
			t.Fatal("a frozen disk has taken a bundle")
		}
		d.Abandon(signal)
		d.Start()
	}
	thaw()
	lab.Eventually(t, "all are stored", func() bool { return d.Metric("procwitness_store_bundles") == 3 })
	for _, want := range waiting {
		if got, err := d.Client.Pull(t.Context(), want.Bundle.ID()); err != nil || !bytes.Equal(got.Data, want.Data) {
			t.Errorf("%s: %v", want.Bundle.ID(), err)
		}
	}
	lab.Eventually(t, "the spool is empty", func() bool {
		left, _ := filepath.Glob(filepath.Join(d.RuntimeDir, "spool", "*", "*"))
		return len(left) == 0
	})
	if e := awaitEpisode(t, d, hang.Target, isOver); e.ID != ended.ID || e.Unsaved {
		t.Errorf("%+v", e)
	}
}
