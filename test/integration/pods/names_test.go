//go:build integration

package pods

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

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// run runs the product. Nothing that it prints may hold the secret.
func run(t *testing.T, args ...string) lab.Result {
	t.Helper()
	result := lab.Run(t, lab.Command(t, args...))
	if strings.Contains(result.Stdout+result.Stderr, secret) {
		t.Errorf("%v shows a container's environment", args)
	}
	return result
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

// wantSelected checks which processes a selection has, and returns its host bundle.
func wantSelected(t *testing.T, result lab.Result, want ...int) *evidence.Bundle {
	t.Helper()
	bundles := result.Bundles(t)
	if len(bundles) == 0 {
		t.Fatalf("exit %d: %s", result.Code, result.Stderr)
	}
	var got []int
	for _, b := range bundles[:len(bundles)-1] {
		got = append(got, b.Subject.PID)
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("selected %v, want %v", got, want)
	}
	return bundles[len(bundles)-1]
}

func selectWith(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return run(t, append([]string{"collect", "--json"}, args...)...)
}

// pipeline starts a writer that waits for a reader in another pod, which never reads.
func pipeline(n *node) (writer, reader *container) {
	dl.Must(n.t, os.MkdirAll(n.dir+"/shared", 0o755))
	dl.Must(n.t, syscall.Mkfifo(n.dir+"/shared/fifo", 0o600))
	reader = n.startPod("shop/db-0").start("app", "exec /bin/sleep 600 3<>/shared/fifo")
	writer = n.startPod("shop/web-7d9f8b6c5-x2x9z").start("app", "exec /bin/cat /dev/zero >/shared/fifo")
	return writer, reader
}

func TestPodsAreNamedWhileContainerdIsStopped(t *testing.T) {
	n := startNode(t, "/run/containerd")
	writer, reader := pipeline(n)
	sidecar := reader.start("metrics", "exec /bin/sleep 600")
	wantText(t, proc(writer.pid, "environ"), secret)
	stop(t, n.containerd.Process.Pid)

	t.Run("in a bundle", func(t *testing.T) {
		result := selectWith(t, strconv.Itoa(writer.pid))
		b := result.Bundle(t)
		for _, c := range []*container{writer, reader} {
			got := evidence.ContainersOf(b)[c.pid]
			if got.ID != c.id || got.Pod != c.name || got.Name != "app" || got.Image != image || got.Runtime != "containerd" {
				t.Errorf("PID %d is in %+v", c.pid, got)
			}
		}
		if result.Code != 0 {
			t.Errorf("exit %d: %v", result.Code, lab.Gaps(b))
		}
		file := filepath.Join(t.TempDir(), "bundle.json")
		dl.Must(t, os.WriteFile(file, []byte(result.Stdout), 0o600))
		for _, format := range []string{"text", "html"} {
			wantText(t, run(t, "show", "--format", format, file).Stdout, "pod "+writer.name,
				"app (containerd "+writer.id[:12]+")", "pod "+reader.name+", container app ("+image+")")
		}
	})
	t.Run("in causes and scans", func(t *testing.T) {
		wantText(t, run(t, "triage").Stdout, "pod "+writer.name+", container app ("+image+")", "pod "+reader.name+", container app")
		wantText(t, run(t, "scan", "--state", "all").Stdout, writer.name, image)
	})
	t.Run("selected", func(t *testing.T) {
		host := wantSelected(t, selectWith(t, "--pod", reader.name), reader.sandbox.pid, reader.pid, sidecar.pid)
		if host.Universe.Selector != "pod="+reader.name {
			t.Errorf("the selector is %q", host.Universe.Selector)
		}
		wantSelected(t, selectWith(t, "--pod", reader.name, "--container", "app"), reader.pid)
		for _, given := range []string{"metrics", sidecar.id[:12], "containerd://" + sidecar.id} {
			wantSelected(t, selectWith(t, "--container", given), sidecar.pid)
		}
	})
	t.Run("refused", func(t *testing.T) {
		for _, c := range []struct {
			flag, value string
			code        int
			says        string
		}{
			{"--container", "app", 2, "in pod " + writer.name}, {"--container", "metrcs", 1, "did you mean metrics?"},
			{"--pod", "default/db-0", 1, "did you mean shop/db-0?"}, {"--pod", "shop/web", 1, writer.name},
			{"--pod", "db-0", 2, "NAMESPACE/NAME"}, {"--name", "slep", 1, "did you mean sleep?"},
		} {
			if got := selectWith(t, c.flag, c.value); got.Code != c.code || !strings.Contains(got.Stderr, c.says) {
				t.Errorf("%+v: exit %d, %s", c, got.Code, got.Stderr)
			}
		}
	})
	t.Run("from a pod", func(t *testing.T) { fromAPod(t, sidecar, reader) })
	t.Run("by the daemon", func(t *testing.T) { byTheDaemon(t, writer, reader) })
	t.Run("not by a cgroup of its own making", func(t *testing.T) {
		sidecar.adopt(sidecar.pid, writer.id)
		wantSelected(t, selectWith(t, "--pod", writer.name), writer.sandbox.pid, writer.pid)
		wantSelected(t, selectWith(t, "--container", "metrics"), sidecar.pid)
	})
}

// fromAPod runs the product as a DaemonSet does: in a container's cgroup, with namespaces that hide the host's files
// and cgroups.
func fromAPod(t *testing.T, home, target *container) {
	const script = `read go; exec unshare --mount --cgroup sh -ec '
		mount -t tmpfs none /run; mount -t tmpfs none /var/log; mount -t tmpfs none /sys/fs/cgroup
		mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' - "$@"`
	freeze(t, target)
	cmd := exec.Command("sh", "-c", script, "-", lab.Binary(t), "collect", "--json", "--pod", target.name, "--container", "app")
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	start, err := cmd.StdinPipe()
	dl.Must(t, err)
	dl.Must(t, cmd.Start())
	home.adopt(cmd.Process.Pid, "")
	dl.Must(t, start.Close())
	_ = cmd.Wait()
	host := wantSelected(t, lab.Result{Stdout: stdout.String(), Stderr: stderr.String()}, target.pid)
	wantText(t, causes(t, host)[0].Summary, "the cgroup "+target.cgroup+"/"+target.id+" is frozen")
	if strings.Contains(stdout.String(), "echo 0 > /proc/1") {
		t.Error("the next step names a path that only the pod has")
	}
}

func byTheDaemon(t *testing.T, writer, reader *container) {
	d := dl.New(t, fmt.Sprintf(`
[episodes]
interval = "1s"
[scan]
interval = "1s"
[[rule]]
name = "db"
states = "S"
for = "0s"
when = '.pod == %q and .namespace == "shop" and .container == "app" and .image == %q'
`, reader.name, image))
	d.Env = []string{"NODE_NAME=worker-3"}
	d.Start()
	for i, c := range []struct{ labels, want string }{
		{`"instance": "10.1.0.7:8080", "namespace": "shop", "pod": "db-0", "container": "kube-state-metrics"`, "collected"},
		{`"node": "worker-3", "namespace": "shop", "pod": "db-0", "container": "app"`, "collected"},
		{`"node": "worker-4", "namespace": "shop", "pod": "db-0"`, "ignored"},
		{`"namespace": "shop", "pod": "db-1"`, "ignored"},
		{`"node": "worker-3", "namespace": "shop", "pod": "db-1"`, "failed"},
	} {
		got := dl.Decode[struct {
			Alerts []struct {
				Action string `json:"action"`
			} `json:"alerts"`
		}](t, d.Ask("/v1/alertmanager", fmt.Sprintf(`{"version": "4", "receiver": "pw", "alerts": [
			{"status": "firing", "fingerprint": "a%d", "startsAt": "2030-01-01T00:00:00Z", "labels": {%s}}]}`, i, c.labels)))
		if got.Alerts[0].Action != c.want {
			t.Errorf("%+v: %+v", c, got)
		}
	}
	wantSelected(t, selectWith(t, "--remote", d.Socket, "--pod", writer.name), writer.sandbox.pid, writer.pid)
	lab.Eventually(t, "the rule has captured the pod", func() bool {
		return strings.Contains(run(t, "list", "--remote", d.Socket, "--origin", "rule:db", "--json").Stdout, fmt.Sprint(`"pid":`, reader.pid))
	})
	lab.Eventually(t, "an episode names both pods", func() bool {
		history := run(t, "history", "--remote", d.Socket).Stdout
		return strings.Contains(history, "pod "+writer.name) && strings.Contains(history, "pod "+reader.name)
	})
	if strings.Contains(d.Log(), secret) {
		t.Error("the log shows a container's environment")
	}
}

// holdOpens makes each open of a file wait, as on a disk that hangs, until the test ends.
func holdOpens(t *testing.T, file string) error {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC, unix.O_RDONLY)
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = unix.Close(fd) })
	return unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM, unix.AT_FDCWD, file)
}

func TestABadFileCostsOnlyTheName(t *testing.T) {
	// In this place only the shim leads to the files.
	writer, reader := pipeline(startNode(t, "/run/elsewhere"))
	good, _ := lab.Collect(t, writer.pid)
	if got := evidence.ContainersOf(good)[writer.pid]; got.Pod != writer.name {
		t.Fatalf("it is in %+v: %v", got, lab.Gaps(good))
	}
	file := writer.file("config.json")
	whole, err := os.ReadFile(file)
	dl.Must(t, err)
	write := func(data []byte) func() error { return func() error { return os.WriteFile(file, data, 0o600) } }
	for _, c := range []struct {
		name string
		make func() error
		says string
	}{
		{"missing", func() error { return nil }, "no file of a runtime"},
		{"empty", write(nil), "malformed"},
		{"cut in the environment", write(whole[:strings.Index(string(whole), secret)+len(secret)]), "malformed"},
		{"deep", write([]byte(`{"a":` + strings.Repeat("[", 1<<20))), "malformed"},
		{"hostile", write([]byte(strings.NewReplacer("web-7d", `\u001b[2J`, `"app"`, `"a\nb"`).Replace(string(whole)))), "no file of a runtime"},
		{"huge", func() error { _ = write(whole)(); return os.Truncate(file, 1<<40) }, "larger than"},
		{"a FIFO", func() error { return syscall.Mkfifo(file, 0o600) }, "not a regular file"},
		{"a device", func() error { return os.Symlink("/dev/zero", file) }, "not a regular file"},
		{"never opened", func() error { _ = write(whole)(); return holdOpens(t, file) }, "no progress"},
		{"a loop", func() error { return os.Symlink("config.json", file) }, "too many levels"},
	} {
		_ = os.Remove(file)
		dl.Must(t, c.make())
		result := selectWith(t, strconv.Itoa(writer.pid))
		b := result.Bundle(t)
		got, s := evidence.ContainersOf(b)[writer.pid], lab.Surface(t, b, "host.containers")
		if result.Code != 0 || b.Diagnosis.Kind != good.Diagnosis.Kind || !slices.Equal(b.Diagnosis.Culprits, good.Diagnosis.Culprits) ||
			evidence.ContainersOf(b)[reader.pid].Pod != reader.name || got.ID != writer.id || got.Pod+got.Name != "" || !strings.Contains(s.Detail, c.says) {
			t.Errorf("%s: exit %d, %+v, %+v, %v", c.name, result.Code, b.Diagnosis, got, lab.Gaps(b))
		}
	}

	// The sandbox still tells whose cgroup it is in, and after that the kubelet's logs do.
	wantSelected(t, selectWith(t, "--pod", writer.name), writer.sandbox.pid, writer.pid)
	dl.Must(t, os.Remove(writer.sandbox.file("config.json")))
	dl.Must(t, os.MkdirAll("/var/log/pods/shop_web-7d9f8b6c5-x2x9z_"+writer.uid, 0o755))
	wantSelected(t, selectWith(t, "--pod", writer.name), writer.sandbox.pid, writer.pid)
	dl.Must(t, os.MkdirAll("/var/log/containers", 0o755))
	dl.Must(t, os.Symlink("gone", "/var/log/containers/web-7d9f8b6c5-x2x9z_shop_app-"+writer.id+".log"))
	wantSelected(t, selectWith(t, "--pod", writer.name, "--container", "app"), writer.pid)
}
