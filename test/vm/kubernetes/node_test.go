//go:build vm

package kubernetes_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/kubelab"
	"github.com/procwitness/procwitness/test/lab"
)

const (
	nodeName = "node-1"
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
address: ` + nodeAddress + `
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: systemd
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0"}
# A node is often tainted when procwitness is needed.
registerWithTaints: [{key: sick, effect: NoExecute}]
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

// startCluster makes the guest a cluster of one node, with the images imported.
func startCluster(t *testing.T) *kubelab.Cluster {
	lab.NeedVM(t)
	t.Setenv("PATH", os.Getenv("PATH")+":"+fixture(""))
	sh(t, `modprobe overlay; ip address add %s/32 dev lo; mkdir -p /opt/cni/bin /etc/cni/net.d
		echo '{"cniVersion": "0.3.1", "name": "lab", "type": "loopback"}' >/etc/cni/net.d/lab.conf`, nodeAddress)
	dl.Must(t, os.WriteFile("/opt/cni/bin/loopback", []byte(cni), 0o755))

	c := kubelab.Start(t)
	c.Serve(t, "containerd", "--config="+c.Write(t, "containerd.toml", containerdConfig))
	alone := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	c.Serve(t, "kube-scheduler", alone...)
	c.Serve(t, "kube-controller-manager", append(alone, "--controllers=daemonset,serviceaccount")...)
	c.Await(t, "containerd listens", func() bool { return exec.Command("ctr", "version").Run() == nil })
	c.Serve(t, "kubelet", "--kubeconfig="+c.Kubeconfig, "--config="+c.Write(t, "kubelet.yaml", kubeletConfig),
		"--hostname-override="+nodeName, "--node-ip="+nodeAddress)
	for _, archive := range []string{"lab.tar", "image.tar"} {
		t.Log(sh(t, "ctr -n k8s.io images import %s", fixture(archive)))
	}
	return c
}

type pod struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Status struct {
		Containers []struct {
			ID       string `json:"containerID"`
			Ready    bool   `json:"ready"`
			Restarts int    `json:"restartCount"`
			State    struct {
				Waiting struct {
					Reason string `json:"reason"`
				} `json:"waiting"`
			} `json:"state"`
		} `json:"containerStatuses"`
	} `json:"status"`
}

// awaitPod waits for the one pod of a namespace to be ready, and returns its name and its container's ID.
func awaitPod(t *testing.T, c *kubelab.Cluster, namespace string) (name, container string) {
	t.Helper()
	c.Await(t, "the pod in "+namespace+" is ready", func() bool {
		path := "/api/v1/namespaces/" + namespace + "/pods"
		pods := kubelab.Get[struct {
			Items []pod `json:"items"`
		}](t, c, path).Items
		if len(pods) != 1 || len(pods[0].Status.Containers) != 1 {
			return false
		}
		status := pods[0].Status.Containers[0]
		if status.Restarts > 0 || strings.Contains(status.State.Waiting.Reason, "Err") {
			t.Fatal(c.Text(path))
		}
		name, container = pods[0].Metadata.Name, strings.TrimPrefix(status.ID, "containerd://")
		return status.Ready
	})
	return name, container
}
