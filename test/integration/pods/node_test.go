//go:build integration

package pods

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

const (
	image  = "registry.example.com/team/tools:1.2"
	secret = "correct-horse-battery"
)

// node is a running containerd, with the part of a kubelet that starts pods.
type node struct {
	t          *testing.T
	dir, state string
	containerd *exec.Cmd
	cri        *http.Client
}

const nodeConfig = `version = 2
root = "%[1]s/root"
state = "%[2]s"
[grpc]
address = "%[1]s/sock"
[plugins."io.containerd.internal.v1.opt"]
path = "%[1]s/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "%[3]s"
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "%[1]s/cni"
`

func startNode(t *testing.T, state string) *node {
	lab.NeedRoot(t, "it runs containers")
	for _, tool := range []string{"containerd", "ctr", "runc", "busybox", "nsenter", "unshare"} {
		lab.NeedTool(t, tool)
	}
	lab.Binary(t)
	dir, err := os.MkdirTemp("/run", "node")
	dl.Must(t, err)
	n := &node{t: t, dir: dir, state: state, containerd: exec.Command("containerd", "--config", dir+"/config.toml")}
	dl.Must(t, os.WriteFile(dir+"/config.toml", fmt.Appendf(nil, nodeConfig, dir, state, image), 0o600))
	log, err := os.Create(dir + "/log")
	dl.Must(t, err)
	defer log.Close()
	n.containerd.Stderr = log
	// Its server of streams listens on loopback.
	n.run("busybox", "ip", "link", "set", "lo", "up")
	dl.Must(t, n.containerd.Start())
	t.Cleanup(func() {
		_ = n.containerd.Process.Kill()
		_ = n.containerd.Wait()
		if text, _ := os.ReadFile(dir + "/log"); t.Failed() {
			t.Logf("the end of containerd's log:\n%s", text[max(0, len(text)-2000):])
		}
	})
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", dir+"/sock")
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	n.cri = &http.Client{Transport: transport}
	lab.Eventually(t, "containerd serves the CRI", func() bool {
		_, err := n.try("RuntimeService/ListPodSandbox", nil)
		return err == nil
	})
	dl.Must(t, os.WriteFile(dir+"/image.tar", imageArchive(t), 0o600))
	n.run("ctr", "--address", dir+"/sock", "--namespace", "k8s.io", "images", "import", "--snapshotter", "native", dir+"/image.tar")
	lab.Eventually(t, "the CRI knows the image", func() bool {
		answer, _ := n.try("ImageService/ListImages", nil)
		return bytes.Contains(answer, []byte(image))
	})
	return n
}

func (n *node) run(argv ...string) {
	n.t.Helper()
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		n.t.Fatalf("%v: %v\n%s", argv, err, out)
	}
}

// imageArchive holds Debian's static busybox, in the format of "docker save".
func imageArchive(t *testing.T) []byte {
	pack := func(files map[string][]byte) []byte {
		var out bytes.Buffer
		w := tar.NewWriter(&out)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			dl.Must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}))
			_, err := w.Write(files[name])
			dl.Must(t, err)
		}
		dl.Must(t, w.Close())
		return out.Bytes()
	}
	busybox, err := os.ReadFile(lab.NeedTool(t, "busybox"))
	dl.Must(t, err)
	layer := pack(map[string][]byte{"bin/sh": busybox, "bin/sleep": busybox, "bin/cat": busybox})
	return pack(map[string][]byte{
		"layer.tar": layer,
		"config.json": fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Cmd": ["/bin/sleep", "600"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer)),
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, image),
	})
}

// field is a field of a protocol buffer that holds a string or a message. The numbers are those of the CRI's api.proto.
func field[T string | []byte](number uint64, parts ...T) []byte {
	var value []byte
	for _, part := range parts {
		value = append(value, part...)
	}
	return append(binary.AppendUvarint(binary.AppendUvarint(nil, number<<3|2), uint64(len(value))), value...)
}

func enum(number, value byte) []byte { return []byte{number << 3, value} }

// try makes a gRPC call.
func (n *node) try(method string, request []byte) ([]byte, error) {
	const header = 5
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	response, err := n.cri.Post("http://localhost/runtime.v1."+method, "application/grpc", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.Trailer.Get("Grpc-Status") != "0" || len(answer) < header {
		return nil, fmt.Errorf("%s: %s%s (%w)", method, response.Header.Get("Grpc-Message"), response.Trailer.Get("Grpc-Message"), err)
	}
	return answer[header:], nil
}

// call returns the ID that a method answers with, if any.
func (n *node) call(method string, fields ...[]byte) string {
	n.t.Helper()
	answer, err := n.try("RuntimeService/"+method, slices.Concat(fields...))
	dl.Must(n.t, err)
	return string(answer[min(len(answer), 2):])
}

type pod struct {
	*node
	name, uid, cgroup string // name is NAMESPACE/NAME
	sandbox           *container
	config            []byte
}

type container struct {
	*pod
	id  string
	pid int
}

// namespaces gives a container the node's network, so that it needs no plugin, and a PID namespace of its own.
var namespaces = slices.Concat(enum(1, 2), enum(2, 1))

func (n *node) startPod(name string) *pod {
	n.t.Helper()
	namespace, bare, _ := strings.Cut(name, "/")
	sum := sha256.Sum256([]byte(n.dir + name))
	p := &pod{node: n, name: name, uid: fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])}
	p.cgroup = os.Getenv(cgroupVariable) + "/kubepods/besteffort/pod" + p.uid
	p.config = slices.Concat(
		field(1, field(1, bare), field(2, p.uid), field(3, namespace)),
		field(8, field(1, p.cgroup), field(2, field(1, namespaces))),
	)
	p.sandbox = p.find(n.call("RunPodSandbox", field(1, p.config)))
	return p
}

// start runs a script, with /shared as a volume that all the node's pods have. It returns when that is asleep.
func (p *pod) start(name, script string) *container {
	p.t.Helper()
	dl.Must(p.t, os.MkdirAll(p.dir+"/shared", 0o755))
	config := slices.Concat(
		field(1, field(1, name)), field(2, field(1, image)), field(3, "/bin/sh"), field(3, "-c"), field(3, script),
		field(6, field(1, "GREETING"), field(2, secret)), field(7, field(1, "/shared"), field(2, p.dir+"/shared")),
		field(15, field(2, field(3, namespaces))),
	)
	id := p.call("CreateContainer", field(1, p.sandbox.id), field(2, config), field(3, p.config))
	p.call("StartContainer", field(1, id))
	c := p.find(id)
	lab.Eventually(p.t, name+" has run its script", func() bool {
		return !strings.Contains(proc(c.pid, "cmdline"), "runc") && proc(c.pid, "comm") != "sh\n" && stateOf(c.pid) == "S"
	})
	return c
}

func (p *pod) find(id string) *container {
	c := &container{pod: p, id: id}
	text, err := os.ReadFile(c.file("init.pid"))
	dl.Must(p.t, err)
	c.pid, err = strconv.Atoi(string(text))
	dl.Must(p.t, err)
	process, err := os.FindProcess(c.pid)
	dl.Must(p.t, err)
	p.t.Cleanup(func() {
		_ = process.Kill()
		lab.Eventually(p.t, "the container has ended", func() bool { return process.Signal(syscall.Signal(0)) != nil })
	})
	return c
}

// file is in the container's bundle.
func (c *container) file(name string) string {
	return filepath.Join(c.state, "io.containerd.runtime.v2.task/k8s.io", c.id, name)
}

// adopt moves a process into the container's cgroups, or into one below them.
func (c *container) adopt(pid int, below string) {
	c.t.Helper()
	for _, dir := range cgroupDirs(c.cgroup + "/" + c.id) {
		if strings.Contains(dir, "cpuset") { // a new one has no CPU
			continue
		}
		dl.Must(c.t, os.MkdirAll(filepath.Join(dir, below), 0o755))
		dl.Must(c.t, os.WriteFile(filepath.Join(dir, below, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
}

func proc(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

func statusOf(pid int, key string) string {
	_, rest, _ := strings.Cut(proc(pid, "status"), "\n"+key+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func stateOf(pid int) string {
	letter, _, _ := strings.Cut(statusOf(pid, "State"), " ")
	return letter
}

func parentOf(pid int) int {
	parent, _ := strconv.Atoi(statusOf(pid, "PPid"))
	return parent
}

// stop stops a process until the test ends.
func stop(t *testing.T, pid int) {
	t.Helper()
	dl.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	lab.Eventually(t, "it has stopped", func() bool { return stateOf(pid) == "T" })
}
