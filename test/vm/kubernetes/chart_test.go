//go:build vm

// Package kubernetes_test runs the chart's pod under a real kubelet in the test VM, beside the packaged service.
package kubernetes_test

import (
	"crypto/rand"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/doctor"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/kubelab"
	"github.com/procwitness/procwitness/test/lab"
)

const serviceConfig = `episodes.enabled = false
scan.interval = "10m"
collect = {timeout = "2m", surface_timeout = "20s"}
metrics.listen = ":9714"
`

const stuckPod = `
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000}
  volumes: [{name: tmp, emptyDir: {}}]
  containers:
    - name: app
      image: localhost/lab:1
      args: [flock_cycle]
      env: [{name: HANGLAB_TTL, value: "1800"}, {name: PASSWORD, value: in-the-environment}]
      resources: {limits: {memory: 64Mi}}
      volumeMounts: [{name: tmp, mountPath: /tmp}]
`

var patiently = []string{"--json", "--timeout", "3m", "--surface-timeout", "30s"}

// node runs procwitness in the chart's pod, or on the host.
type node struct {
	*kubelab.Servers
	container string
}

// inPod starts a process with the container's namespaces, privileges and environment, as kubectl exec does.
func (n *node) inPod(t *testing.T, args ...string) lab.Result {
	t.Helper()
	ctr := []string{"-n", "k8s.io", "tasks", "exec", "--exec-id", rand.Text(), n.container, "procwitness"}
	return lab.Run(t, exec.Command("ctr", append(ctr, args...)...))
}

func (*node) onHost(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return lab.Run(t, exec.Command("/usr/bin/procwitness", args...))
}

func decode[T any](t *testing.T, result lab.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	return value
}

func TestTheChartOnANode(t *testing.T) {
	n := &node{Servers: startNode(t)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh(t, "tail -n 40 /var/log/pods/*/*/*.log || true"))
		}
	})
	configDir := t.TempDir()
	pod, config := chartPod(t, configDir)
	dl.Must(t, os.WriteFile(filepath.Join(configDir, "config.toml"), []byte(config), 0o400))
	n.container = startPod(t, n.Servers, "procwitness", "procwitness", pod).ID
	// The service comes second, so it must accept the runtime directory that the pod made.
	sh(t, "mkdir /etc/procwitness; cp %s /etc/procwitness/config.toml; dpkg --force-confold -i %s; procwitness status --probe",
		n.Write(t, "service.toml", serviceConfig), fixture("procwitness.deb"))

	t.Run("doctor finds all that it finds on the host", n.testDoctor)
	t.Run("a hang in another pod is diagnosed", n.testOtherPod)
	t.Run("every surface is as on the host", n.testSurfaces)
	t.Run("the pod and the service share one leak budget", n.testBudget)
	t.Run("the next container has the bundles and the key", n.testRestart)
}

func (n *node) testDoctor(t *testing.T) {
	host, pod := decode[doctor.Report](t, n.onHost(t, "doctor", "--json")), decode[doctor.Report](t, n.inPod(t, "doctor", "--json"))
	// doctor's deadlines are fixed, and an emulated processor may miss one. testSurfaces reads the same with long ones.
	agree := func(a, b doctor.Check) bool {
		late := a.Status == evidence.StatusTimeout || b.Status == evidence.StatusTimeout
		return a.Status == b.Status || late || a.Name == "daemon" // each asks its own daemon
	}
	if !pod.CanCollect || !slices.EqualFunc(host.Checks, pod.Checks, agree) {
		t.Errorf("host %+v\npod %+v", host, pod)
	}
	t.Logf("%+v", pod.Checks)
}

// processesOf finds the processes of a container by their names.
func processesOf(container string) map[string]int {
	pids := map[string]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if cgroup, _ := os.ReadFile("/proc/" + entry.Name() + "/cgroup"); strings.Contains(string(cgroup), container) {
			name, _ := os.ReadFile("/proc/" + entry.Name() + "/comm")
			pids[strings.TrimSpace(string(name))], _ = strconv.Atoi(entry.Name())
		}
	}
	return pids
}

func (n *node) testOtherPod(t *testing.T) {
	const name = "shop/checkout-" + nodeName // as the kubelet names a static pod
	stuck := startPod(t, n.Servers, "shop", "checkout", stuckPod)
	defer sh(t, "rm %s/checkout.yaml", manifests)
	n.Await(t, "it is stuck", func() bool { return strings.Contains(sh(t, "cat /var/log/pods/shop_*/app/0.log"), "flock_cycle") })
	pids := processesOf(stuck.ID)
	hang := &lab.Hang{Target: pids["a-then-b"], Culprit: pids["b-then-a"]}
	deadlock := lab.Case{Kind: evidence.KindFileLock, Culprit: true, Cycle: true, Stack: true}

	triage := n.inPod(t, append([]string{"triage"}, patiently[1:]...)...)
	t.Log(triage.Stdout, triage.Stderr)
	// The kubelet and containerd are healthy.
	for _, want := range []string{"1 root cause,", name, strconv.Itoa(hang.Target), strconv.Itoa(hang.Culprit)} {
		if !strings.Contains(triage.Stdout, want) {
			t.Errorf("triage does not say %q", want)
		}
	}

	selected := n.inPod(t, append([]string{"collect", "--pod", name}, patiently...)...)
	bundles := selected.Bundles(t)
	if i := slices.IndexFunc(bundles, func(b *evidence.Bundle) bool { return b.Subject.PID == hang.Target }); i < 0 {
		t.Errorf("--pod did not select %d: %s", hang.Target, selected.Stderr)
	} else {
		deadlock.Check(t, hang, bundles[i])
	}
	if strings.Contains(selected.Stdout, "in-the-environment") || !strings.Contains(selected.Stdout, "localhost/lab:1") {
		t.Error("the bundles have the container's environment, or lack its image")
	}
	n.compare(t, "collect", strconv.Itoa(hang.Target))

	// Nobody asks the daemon for this.
	var episode evidence.Episode
	n.Await(t, "the daemon has captured it", func() bool {
		if !strings.Contains(metrics(t, "9716"), `procwitness_open_episodes{kind="file_lock"} 1`) {
			return false
		}
		for line := range strings.Lines(n.inPod(t, "history", "--json").Stdout) {
			if episode = decode[evidence.Episode](t, lab.Result{Stdout: line}); episode.Cycle && len(episode.Bundles) > 0 {
				return true
			}
		}
		return false
	})
	stored := n.inPod(t, "pull", episode.Bundles[0]).Bundle(t)
	if host, _ := os.Hostname(); episode.Host != host || stored.Subject.Host != host || stored.Collector.Version != "0.0.0-vm+1" {
		t.Errorf("%+v\n%+v of %+v", episode, stored.Subject, stored.Collector)
	}
}

func metrics(t *testing.T, port string) string {
	answer, err := dl.Ask(http.DefaultClient, "http://"+nodeAddress+":"+port+"/metrics", "")
	dl.Must(t, err)
	return answer.Body
}

// outline is what two collections of one hang have in common.
func outline(b *evidence.Bundle) map[string]string {
	found := map[string]string{"host": b.Subject.Host, "engine": b.Collector.Engine, "kind": string(b.Diagnosis.Kind)}
	for _, pid := range lab.Culprits(b) {
		found["culprit "+strconv.Itoa(pid)] = "named"
	}
	for _, s := range b.Surfaces {
		found[s.ID] = string(s.Status)
		var facts evidence.CgroupFacts
		if json.Unmarshal(s.Facts, &facts) == nil && facts.Cgroup != "" {
			found[s.ID] += " " + facts.Cgroup + " " + facts.FrozenBy
		}
	}
	if b.Diagnosis.Kind == evidence.KindRunning {
		// These are read only if the first look leaves a doubt, which differs from one collection to the next.
		delete(found, "process.calls")
		delete(found, "thread.second_look")
	} else if len(b.Threads) > 0 {
		found["stack"] = strings.Join(lab.Functions(b, b.Threads[0].UserStack), " ")
	}
	return found
}

// compare runs a command on the host and in the pod, and returns the pod's bundle.
func (n *node) compare(t *testing.T, args ...string) *evidence.Bundle {
	t.Helper()
	args = append(args, patiently...)
	onHost, inPod := n.onHost(t, args...).Bundle(t), n.inPod(t, args...).Bundle(t)
	host, pod := outline(onHost), outline(inPod)
	if !maps.Equal(host, pod) {
		t.Errorf("%v:\nhost %v\npod  %v\nthe pod's gaps: %v", args, host, pod, lab.Gaps(inPod))
	}
	t.Logf("%s, from %d surfaces, with the gaps %v", inPod.Diagnosis.Kind, len(inPod.Surfaces), lab.Gaps(inPod))
	return inPod
}

// polling starts Python, which looks for a file until the test ends.
func polling(t *testing.T) *lab.Hang {
	const code = `import os, time; print('{"target": %d}' % os.getpid(), flush=True)
while not os.path.exists("/never"): time.sleep(0.2)`
	return lab.Hold(t, exec.Command("sh", "-c", `python3 -c "$0" & read -r _; kill $!`, code))
}

func (n *node) testSurfaces(t *testing.T) {
	sh(t, `useradd -m member; install -o member -m 700 -d /home/member/private
		install -o member -m 700 %s /home/member/private/
		printf 'a program wrote this: I/O error\n' >/dev/kmsg`, lab.Program(t, "hanglab", "hanglab"))
	// Another user's process, in a private directory and another network namespace.
	hidden := func(t *testing.T) *lab.Hang {
		return lab.Hold(t, exec.Command("unshare", "-n", "setpriv", "--reuid=member", "--regid=member", "--clear-groups",
			"/home/member/private/hanglab", "unix_recv"))
	}
	scenario := func(name string) func(*testing.T) *lab.Hang {
		return func(t *testing.T) *lab.Hang { return lab.Start(t, name) }
	}
	for _, c := range []struct {
		name  string
		start func(*testing.T) *lab.Hang
		flags []string
	}{
		{"hidden, with /proc", hidden, []string{"--engine", "procfs"}},
		{"hidden, with eBPF", hidden, []string{"--engine", "ebpf"}},
		{"ptrace", scenario("spin"), []string{"--ptrace"}},
		{"samples", scenario("spin"), nil},
		{"TCP", scenario("tcp_send"), nil},
		{"frozen", scenario("frozen"), nil},
		{"chain", scenario("chain"), nil},
		{"Python that polls", polling, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := n.compare(t, append([]string{"collect", strconv.Itoa(c.start(t).Target)}, c.flags...)...)
			if s := lab.Surface(t, b, "host.kernel_log"); s.Status != evidence.StatusOK || s.Reason != "no_match" {
				t.Errorf("%+v", s)
			}
		})
	}
}

// leak makes a daemon leak a helper on a filesystem of its own.
func leak(t *testing.T, run func(*testing.T, ...string) lab.Result) *lab.Hang {
	hang := lab.Start(t, "dead_exe")
	b := run(t, "collect", strconv.Itoa(hang.Target), "--remote", client.DefaultSocket, "--json", "--surface-timeout", "20s").Bundle(t)
	if len(b.LeakedHelpers) != 1 {
		t.Fatalf("%+v, %v", b.LeakedHelpers, lab.Gaps(b))
	}
	return hang
}

func (n *node) testBudget(t *testing.T) {
	bothCount := func(when string, leaks int) {
		t.Helper()
		for who, port := range map[string]string{"the service": "9714", "the pod": "9716"} {
			if want := "\nprocwitness_leaked_helpers " + strconv.Itoa(leaks) + "\n"; !strings.Contains(metrics(t, port), want) {
				t.Errorf("%s, %s does not count %d: %s", when, who, leaks, n.onHost(t, "leaks").Stdout)
			}
		}
	}
	// The socket has the same path in both, and is another one.
	sh(t, "systemctl stop procwitness.socket procwitness.service; rm -r /run/procwitness")
	if got := n.inPod(t, "leaks", "--remote", client.DefaultSocket); got.Code != 0 {
		t.Errorf("without the service and its directory: %+v", got)
	}
	sh(t, "systemctl start procwitness.service")
	bothCount("at first", 0)
	first := leak(t, n.inPod)
	bothCount("after the pod's leak", 1)
	second := leak(t, n.onHost)
	bothCount("after the service's leak", 2)
	again := n.inPod(t, append([]string{"collect", strconv.Itoa(second.Target)}, patiently...)...)
	if !strings.Contains(again.Stdout, `"quarantined"`) {
		t.Errorf("the pod tried the filesystem on which the service leaked: %v", lab.Gaps(again.Bundle(t)))
	}
	sh(t, "systemctl restart procwitness.service")
	bothCount("after a restart of the service", 2)
	first.Release()
	second.Release()
	n.Await(t, "the leaks are gone", func() bool { return strings.Contains(metrics(t, "9716"), "\nprocwitness_leaked_helpers 0\n") })
}

func (n *node) testRestart(t *testing.T) {
	stored, key := decode[client.Page](t, n.inPod(t, "list", "--json")).Bundles, sh(t, "cat /var/lib/procwitness-pod/host.pub")
	sh(t, "ctr -n k8s.io tasks kill %s", n.container)
	n.container = awaitContainer(t, n.Servers, "procwitness", 1).ID
	if len(stored) == 0 || sh(t, "cat /var/lib/procwitness-pod/host.pub") != key {
		t.Fatalf("%d bundles were stored, or the key has changed", len(stored))
	}
	n.inPod(t, "pull", stored[0].ID, "--trust", "/var/lib/procwitness/host.pub").Bundle(t)
}
