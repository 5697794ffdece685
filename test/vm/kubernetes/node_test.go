//go:build vm

package kubernetes_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/kubelab"
	"github.com/procwitness/procwitness/test/lab"
)

const (
	nodeName  = "node-1"
	manifests = "/etc/kubernetes/manifests"
	// The kubelet refuses a loopback address. The guest has no network device, so this one is put on lo.
	nodeAddress = "192.0.2.1"
)

// cni gives a pod its loopback and nothing else, as the guest's kernel has no veth.
const cni = `#!/bin/sh
cat >/dev/null
case $CNI_COMMAND in
VERSION) echo '{"cniVersion": "0.4.0", "supportedVersions": ["0.3.1", "0.4.0"]}' ;;
ADD)
	nsenter --net="$CNI_NETNS" ip link set lo up
	printf '{"cniVersion": "0.3.1", "interfaces": [{"name": "%s"}], ' "$CNI_IFNAME"
	echo '"ips": [{"version": "4", "address": "192.0.2.2/32", "interface": 0}]}' ;;
esac
`

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/lab:1"
cni = {bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
enableServer: false
readOnlyPort: 10255
authentication: {webhook: {enabled: false}}
staticPodPath: ` + manifests + `
authorization: {mode: AlwaysAllow}
cgroupDriver: systemd
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
`

func sh(t *testing.T, format string, args ...any) string {
	t.Helper()
	script := fmt.Sprintf(format, args...)
	result := lab.Run(t, exec.Command("bash", "-eo", "pipefail", "-c", script))
	if result.Code != 0 {
		t.Fatalf("%s: exit %d\n%s%s", script, result.Code, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

func fixture(name string) string { return filepath.Join(os.Getenv("PROCWITNESS_TEST_BIN"), name) }

// startNode starts containerd with the images, and a kubelet that takes its pods from files. An API server would
// take minutes to start here.
func startNode(t *testing.T) *kubelab.Servers {
	lab.NeedVM(t)
	t.Setenv("PATH", os.Getenv("PATH")+":"+fixture(""))
	sh(t, `modprobe overlay; ip address add %s/32 dev lo; mkdir -p /opt/cni/bin /etc/cni/net.d %s
		rm -f /etc/resolv.conf; touch /etc/resolv.conf
		echo '{"cniVersion": "0.3.1", "name": "lab", "type": "loopback"}' >/etc/cni/net.d/lab.conf`, nodeAddress, manifests)
	dl.Must(t, os.WriteFile("/opt/cni/bin/loopback", []byte(cni), 0o755))

	s := kubelab.NewServers(t)
	s.Serve(t, "containerd", "--config="+s.Write(t, "containerd.toml", containerdConfig))
	s.Await(t, "containerd listens", func() bool {
		_, err := os.Stat("/run/containerd/containerd.sock")
		return err == nil
	})
	s.Serve(t, "kubelet", "--config="+s.Write(t, "kubelet.yaml", kubeletConfig),
		"--hostname-override="+nodeName, "--node-ip="+nodeAddress)
	for _, archive := range []string{"lab.tar", "image.tar"} {
		t.Log(sh(t, "ctr -n k8s.io images import %s", fixture(archive)))
	}
	return s
}

// chartPod returns the pod that the chart rendered, and its config file. A static pod cannot have a ConfigMap, so
// that one volume becomes a directory of the host.
func chartPod(t *testing.T, configDir string) (pod, config string) {
	type spec struct {
		Volumes []map[string]yaml.Node
		Rest    map[string]yaml.Node `yaml:",inline"`
	}
	var objects struct {
		Data map[string]string
		Spec struct{ Template struct{ Spec spec } }
	}
	rendered, err := os.ReadFile(fixture("chart.yaml"))
	dl.Must(t, err)
	decoder := yaml.NewDecoder(bytes.NewReader(rendered))
	dl.Must(t, decoder.Decode(&objects)) // the ConfigMap
	dl.Must(t, decoder.Decode(&objects)) // the DaemonSet
	var hostPath yaml.Node
	dl.Must(t, hostPath.Encode(map[string]string{"path": configDir}))
	for _, volume := range objects.Spec.Template.Spec.Volumes {
		if volume["name"].Value == "config" {
			delete(volume, "projected")
			volume["hostPath"] = hostPath
		}
	}
	text, err := yaml.Marshal(objects.Spec.Template)
	dl.Must(t, err)
	return string(text), objects.Data["config.toml"]
}

// startPod waits until a pod of one container is ready, and returns that container.
func startPod(t *testing.T, s *kubelab.Servers, namespace, name, spec string) container {
	t.Helper()
	pod := fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {namespace: %s, name: %s}\n%s", namespace, name, spec)
	// The kubelet ignores a hidden file, and so never reads half of one.
	draft := filepath.Join(manifests, ".draft")
	dl.Must(t, os.WriteFile(draft, []byte(pod), 0o600))
	dl.Must(t, os.Rename(draft, filepath.Join(manifests, name+".yaml")))
	return awaitContainer(t, s, namespace, 0)
}

var podFailure = regexp.MustCompile(`.*(CreatePodSandboxError|Container(Config)?Error|ErrImage|not process manifest).*`)

type container struct {
	ID       string `json:"containerID"`
	Ready    bool   `json:"ready"`
	Restarts int    `json:"restartCount"`
}

// awaitContainer waits until the one container of a namespace is ready, after just so many restarts.
func awaitContainer(t *testing.T, s *kubelab.Servers, namespace string, restarts int) (found container) {
	t.Helper()
	s.Await(t, "the pod in "+namespace+" is ready", func() bool {
		if found = containerIn(t, namespace); found.Restarts > restarts {
			t.Fatalf("%+v", found)
		}
		log, _ := os.ReadFile(filepath.Join(s.Dir, "kubelet.log"))
		if failure := podFailure.Find(log); failure != nil {
			t.Fatalf("the kubelet logged %s", failure)
		}
		return found.Ready && found.Restarts == restarts
	})
	return found
}

func containerIn(t *testing.T, namespace string) (found container) {
	answer, err := dl.Ask(http.DefaultClient, "http://127.0.0.1:10255/pods", "")
	if err != nil {
		return found // the kubelet is still starting
	}
	var pods struct {
		Items []struct {
			Metadata struct {
				Namespace string `json:"namespace"`
			} `json:"metadata"`
			Status struct {
				Containers []container `json:"containerStatuses"`
			} `json:"status"`
		} `json:"items"`
	}
	dl.Must(t, json.Unmarshal([]byte(answer.Body), &pods))
	for _, pod := range pods.Items {
		if pod.Metadata.Namespace == namespace && len(pod.Status.Containers) == 1 {
			found = pod.Status.Containers[0]
		}
	}
	found.ID = strings.TrimPrefix(found.ID, "containerd://")
	return found
}
