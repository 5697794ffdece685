package containers

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/procwitness/procwitness/internal/observe"
)

var id, other = strings.Repeat("ab12", 16), strings.Repeat("cd34", 16)

const uid = "0b1c2d3e-0000-4000-8000-123456789abc"

// files is a Tree in which all under /home is of UID 1000.
type files struct {
	fstest.MapFS
	reads int
}

func treeOf(pairs ...string) *files {
	tree := &files{MapFS: fstest.MapFS{}}
	expand := strings.NewReplacer("$ID", id, "$UID", uid).Replace
	for i := 0; i < len(pairs); i += 2 {
		tree.MapFS[expand(pairs[i])[1:]] = &fstest.MapFile{Data: []byte(expand(pairs[i+1]))}
	}
	return tree
}

func (f *files) ReadFile(name string, _ int) (data []byte, owner uint32, err error) {
	if data, err = f.MapFS.ReadFile(name[1:]); err == nil {
		f.reads++
	}
	if strings.HasPrefix(name, "/home") {
		owner = 1000
	}
	return data, owner, err
}

func (f *files) List(dir string) (names []string, err error) {
	entries, err := fs.ReadDir(f.MapFS, dir[1:])
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func cgroups(path string) []observe.ContainerCgroup {
	path = strings.NewReplacer("$ID", id, "$OTHER", other, "$UID", uid, "$SLICE", strings.ReplaceAll(uid, "-", "_")).Replace(path)
	return observe.Cgroups{{Path: path}}.Containers()
}

func words(f Found) string {
	return strings.Join(strings.Fields(fmt.Sprint(short(f.ID), " ", f.Runtime, " ", f.Pod, " ", f.Name, " ", f.Image)), " ")
}

const (
	task        = "/run/containerd/io.containerd.runtime.v2.task/"
	criNames    = `"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": "db-0", "io.kubernetes.cri.container-name": "pg"`
	kubeNames   = `"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "db-0", "io.kubernetes.container.name": "pg"`
	podCgroup   = "/kubepods/burstable/pod$UID/$ID"
	userCgroup  = "/user.slice/user-1000.slice/user@1000.service/user.slice/"
	criConfig   = `{"annotations": {` + criNames + `}, "linux": {"cgroupsPath": "` + podCgroup + `"}}`
	podmanList  = `[{"id": "x"}, {"id": "$ID", "names": ["web"], "metadata": "{\"image-name\":\"quay.io/a/b:1\"}"}]`
	dockerState = `{"Name": "/web", "Config": {"Image": "nginx", "Env": ["A=b"], "Labels": {` + kubeNames + `}}}`
	logLink     = "/var/log/containers/db-0_shop_pg-$ID.log"
)

func TestFind(t *testing.T) {
	const named, bare = "ab12ab12ab12 containerd shop/db-0 pg", "ab12ab12ab12"
	for _, c := range []struct {
		name, cgroup, want string
		files              []string
	}{
		{"cgroupfs", podCgroup, named, []string{task + "k8s.io/$ID/config.json", criConfig}},
		{"a zombie", podCgroup + " (deleted)", named, []string{task + "k8s.io/$ID/config.json", criConfig}},
		{"systemd, in K3s", "/kubepods.slice/kubepods-a.slice/cri-containerd-$ID.scope/init.scope", named, []string{
			"/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/$ID/config.json",
			`{"annotations": {` + criNames + `}, "linux": {"cgroupsPath": "kubepods-a.slice:cri-containerd:$ID"}}`}},
		{"drivers that disagree", "/system.slice/containerd.service/kubepods-a.slice:cri-containerd:$ID", named, []string{
			task + "k8s.io/$ID/config.json", `{"annotations": {` + criNames + `}, "linux": {"cgroupsPath": "kubepods-a.slice:cri-containerd:$ID"}}`}},
		{"nerdctl", "/default/$ID", bare + " containerd web", []string{task + "default/$ID/config.json", `{"annotations": {"nerdctl/name": "web"}}`}},
		{"CRI-O, and a pod with containerd's annotations", "/kubepods.slice/crio-$ID.scope/container", bare + " cri-o shop/db-0 pg a/b:1", []string{
			"/run/containers/storage/overlay-containers/$ID/userdata/config.json",
			`{"annotations": {` + kubeNames + `, "io.kubernetes.cri.sandbox-name": "evil", "io.kubernetes.cri-o.ImageName": "a/b:1"}}`}},
		{"Docker, and an image with a pod's labels", "/system.slice/docker-$ID.scope", bare + " docker web nginx", []string{
			task + "moby/$ID/config.json", `{"mounts": [{"source": "proc"}, {"source": "/data/containers/$ID/hosts"}], "linux": {"cgroupsPath": ":docker:$ID"}}`,
			"/data/containers/$ID/config.v2.json", dockerState}},
		{"cri-dockerd", podCgroup, bare + " docker shop/db-0 pg nginx", []string{
			"/var/lib/docker/containers/$ID/config.v2.json", strings.Replace(dockerState, "/web", "/k8s_pg_db-0", 1)}},
		{"a pod of Podman", "/libpod_parent/$OTHER/libpod-$ID", bare + " podman web quay.io/a/b:1", []string{
			"/var/lib/containers/storage/btrfs-containers/volatile-containers.json", podmanList}},
		{"rootless Podman", userCgroup + "libpod-$ID.scope", bare + " podman web quay.io/a/b:1", []string{
			"/etc/passwd", "ann:x:1000:1000::/home/ann:/bin/sh\n", "/home/ann/.local/share/containers/storage/overlay-containers/containers.json", podmanList}},
		{"the logs", podCgroup, bare + " shop/db-0 pg", []string{task + "k8s.io/$ID/config.json", "{", logLink, ""}},
		{"the pod's logs", "/kubepods.slice/kubepods-pod$SLICE.slice/crio-$ID.scope", bare + " shop/db-0", []string{"/var/log/pods/shop_db-0_$UID/pg", ""}},
		{"LXC", "/lxc.payload.web/docker/$ID", "web lxc web", nil},
		{"a password in an image", podCgroup, bare + " docker web", []string{
			"/var/lib/docker/containers/$ID/config.v2.json", `{"Name": "/web", "Config": {"Image": "ann:pw@host/a"}}`}},

		{"named after a pod, in a container", "/docker/$OTHER/$ID", "cd34cd34cd34", []string{task + "k8s.io/$ID/config.json", criConfig, logLink, ""}},
		{"named after a pod, by a user", userCgroup + "cri-containerd-$ID.scope", "", []string{task + "k8s.io/$ID/config.json", criConfig}},
		{"named after a pod, anywhere", "/default/foo" + podCgroup, "", []string{task + "k8s.io/$ID/config.json", criConfig, logLink, ""}},
		{"named after a log, by a user", userCgroup + podCgroup[1:], bare, []string{logLink, "", "/var/log/pods/shop_db-0_$UID/pg", ""}},
		{"a user's own file", userCgroup + "crio-$ID.scope", bare + " cri-o pg", []string{
			"/etc/passwd", "ann:x:1000:1000::/home/ann:/bin/sh\n",
			"/home/ann/.local/share/containers/storage/overlay-containers/$ID/userdata/config.json", `{"annotations": {` + kubeNames + `}}`}},
	} {
		f := Finder{Trees: []Tree{treeOf(), treeOf(c.files...)}}
		if got := f.Find(7, cgroups(c.cgroup)); words(got) != c.want || got.Named() != got.Outcome.IsOK() {
			t.Errorf("%s: got %q and %+v, want %q", c.name, words(got), got.Outcome, c.want)
		}
	}
}

func TestANodeThatIsAContainer(t *testing.T) {
	f := Finder{Trees: []Tree{treeOf(task+"k8s.io/$ID/config.json", criConfig)}, Enclosing: cgroups("/docker/$OTHER/init.scope")}
	if got := f.Find(7, cgroups("/docker/$OTHER"+podCgroup)); got.Pod != "shop/db-0" {
		t.Errorf("a pod is in %+v", got)
	}
	if got := f.Find(7, cgroups("/docker/$OTHER/kubelet.service")); got.ID != "" || !got.Outcome.IsOK() {
		t.Errorf("the kubelet is in %+v", got)
	}
}

func TestAListIsReadOnce(t *testing.T) {
	tree := treeOf("/var/lib/containers/storage/overlay-containers/containers.json", podmanList)
	f := Finder{Trees: []Tree{tree}}
	f.Find(7, cgroups("/libpod-$OTHER"))
	if got := f.Find(8, cgroups("/libpod-$ID")); got.Name != "web" || tree.reads != 1 {
		t.Errorf("%+v after %d reads", got, tree.reads)
	}
}

// Whatever the files and the cgroup say, a name is one plain word, and no error quotes a file.
func FuzzFind(f *testing.F) {
	for _, content := range []string{criConfig, podmanList, dockerState} {
		f.Add(content, podCgroup)
	}
	f.Fuzz(func(t *testing.T, content, cgroup string) {
		for _, file := range []string{
			task + "k8s.io/$ID/config.json", "/var/lib/docker/containers/$ID/config.v2.json",
			"/run/containers/storage/vfs-containers/$ID/userdata/config.json", "/var/lib/containers/storage/vfs-containers/containers.json",
		} {
			finder := Finder{Trees: []Tree{treeOf(file, content)}}
			got := finder.Find(7, cgroups(cgroup))
			if strings.Trim(got.Pod+got.Name+got.Image, alphanumerics+"_.-:/@[]") != "" || strings.Contains(got.Outcome.Detail, `"`) {
				t.Errorf("%+v", got)
			}
		}
	})
}
