package containers

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// The most that is read of the file of one container, and of a list of them all.
const maxFile, maxList = 4 << 20, 16 << 20

// sandboxName is what Docker, CRI-O and cAdvisor call the container that holds a pod's namespaces.
const sandboxName = "POD"

// kubeLabels are the labels that the kubelet gives each container.
type kubeLabels struct {
	Namespace string `json:"io.kubernetes.pod.namespace"`
	Pod       string `json:"io.kubernetes.pod.name"`
	Container string `json:"io.kubernetes.container.name"`
}

// spec is what is kept of an OCI config.json.
type spec struct {
	Annotations struct {
		kubeLabels
		CRINamespace string `json:"io.kubernetes.cri.sandbox-namespace"`
		CRIPod       string `json:"io.kubernetes.cri.sandbox-name"`
		CRISandbox   string `json:"io.kubernetes.cri.sandbox-id"`
		CRIType      string `json:"io.kubernetes.cri.container-type"`
		CRIContainer string `json:"io.kubernetes.cri.container-name"`
		CRIImage     string `json:"io.kubernetes.cri.image-name"`
		CRIOType     string `json:"io.kubernetes.cri-o.ContainerType"`
		CRIOImage    string `json:"io.kubernetes.cri-o.ImageName"`
		CRIOAsked    string `json:"io.kubernetes.cri-o.Image"`
		Manager      string `json:"io.container.manager"`
		NerdctlName  string `json:"nerdctl/name"`
	} `json:"annotations"`
	Mounts []struct {
		Source string `json:"source"`
	} `json:"mounts"`
	Linux struct {
		CgroupsPath string `json:"cgroupsPath"`
	} `json:"linux"`
}

// decode reads a file of JSON. Its errors never quote the file.
func decode[T any](f *Finder, file location, limit int) (value T, ok bool) {
	data, uid, err := file.tree.ReadFile(file.path, limit)
	switch {
	case err != nil:
	case file.uid != 0 && uid != file.uid:
		err = fmt.Errorf("%s does not belong to UID %d", file.path, file.uid)
	case json.Unmarshal(data, &value, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) != nil:
		err = fmt.Errorf("%s is malformed", file.path)
	default:
		return value, true
	}
	f.note(err)
	return *new(T), false
}

// newRecord drops what is no name. A rootless runtime has no pods, as its user could write any.
func newRecord(at location, id, runtime string, labels kubeLabels, image string) record {
	r := record{rootless: at.uid != 0}
	r.Container = evidence.Container{ID: id, Runtime: runtime, Name: cleanName(labels.Container), Image: cleanImage(image)}
	if !r.rootless {
		r.Pod = podName(labels.Namespace, labels.Pod)
	}
	return r
}

// fromContainerd reads the bundle of a task, which is STATE/io.containerd.runtime.v2.task/NAMESPACE/ID.
func (f *Finder) fromContainerd(bundle location) (record, bool) {
	s, ok := decode[spec](f, bundle.join("config.json"), maxFile)
	if !ok {
		return record{}, false
	}
	id, a := path.Base(bundle.path), s.Annotations
	name := cmp.Or(a.CRIContainer, a.NerdctlName)
	switch {
	case a.CRIType == "sandbox":
		name = sandboxName
	case name == "" && !observe.IsContainerID(id): // ctr has its user choose the ID
		name = id
	}
	r := newRecord(bundle, id, "containerd", kubeLabels{a.CRINamespace, a.CRIPod, name}, a.CRIImage)
	// Docker tells containerd no name. It mounts files from the container's own directory, wherever that is.
	for _, mount := range s.Mounts {
		if dir := path.Dir(mount.Source); r.Name == "" && strings.HasSuffix(dir, "/containers/"+id) {
			if docker, ok := f.fromDocker(location{bundle.tree, dir, bundle.uid}); ok {
				r = docker
			}
			break
		}
	}
	r.cgroupsPath, r.sandbox = s.Linux.CgroupsPath, a.CRISandbox
	return r, true
}

// fromDocker reads DATA_ROOT/containers/ID.
func (f *Finder) fromDocker(dir location) (record, bool) {
	type config struct {
		Name   string
		Config struct {
			Image  string
			Labels kubeLabels
		}
	}
	c, ok := decode[config](f, dir.join("config.v2.json"), maxFile)
	labels := kubeLabels{Container: strings.TrimPrefix(c.Name, "/")}
	// An image can bring any label, but only cri-dockerd gives such a name.
	if strings.HasPrefix(labels.Container, "k8s_") && c.Config.Labels.Pod != "" {
		labels = c.Config.Labels
	}
	return newRecord(dir, path.Base(dir.path), "docker", labels, c.Config.Image), ok
}

// fromStorageRoot looks in a root of containers/storage, which has a directory for each driver.
func (f *Finder) fromStorageRoot(root location, id string) (record, bool) {
	for _, name := range f.list(root) {
		if strings.HasSuffix(name, "-containers") {
			if r, ok := f.fromStorage(root.join(name), id); ok {
				return r, true
			}
		}
	}
	return record{}, false
}

// fromStorage reads ROOT/DRIVER-containers, which CRI-O and Podman share.
func (f *Finder) fromStorage(dir location, id string) (record, bool) {
	s, hasSpec := decode[spec](f, dir.join(id, "userdata/config.json"), maxFile)
	var r record
	// A pod's own annotations are here too. CRI-O writes the kubelet's labels over them, and not containerd's keys.
	if a := s.Annotations; a.Manager != "libpod" && a.Pod != "" {
		if a.CRIOType == "sandbox" {
			a.Container = sandboxName
		}
		r = newRecord(dir, id, "cri-o", a.kubeLabels, cmp.Or(a.CRIOImage, a.CRIOAsked))
	} else if stored, ok := f.store(dir)[id]; ok {
		r = stored
	} else if !hasSpec {
		return record{}, false
	}
	r.ID, r.rootless, r.cgroupsPath = id, dir.uid != 0, s.Linux.CgroupsPath
	return r, true
}

// store holds the containers of one directory of containers/storage, by ID.
type store map[string]record

func (f *Finder) store(dir location) store {
	if known := f.stores[dir]; known != nil {
		return known
	}
	type entry struct {
		ID       string   `json:"id"`
		Names    []string `json:"names"`
		Metadata string   `json:"metadata"`
	}
	all := store{}
	for _, file := range []string{"containers.json", "volatile-containers.json"} {
		entries, _ := decode[[]entry](f, dir.join(file), maxList)
		for _, e := range entries {
			var metadata struct {
				Image string `json:"image-name"`
				Pod   string `json:"pod-name"`
			}
			_ = json.Unmarshal([]byte(e.Metadata), &metadata) // it costs only the image
			if len(e.Names) == 0 {
				continue
			}
			runtime, labels := "podman", kubeLabels{Container: e.Names[0]}
			// CRI-O's names are k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT.
			if parts := strings.Split(e.Names[0], "_"); metadata.Pod != "" && len(parts) == 6 && parts[0] == "k8s" {
				runtime, labels = "cri-o", kubeLabels{parts[3], parts[2], parts[1]}
			}
			all[e.ID] = newRecord(dir, e.ID, runtime, labels, metadata.Image)
		}
	}
	if f.stores == nil {
		f.stores = map[location]store{}
	}
	f.stores[dir] = all
	return all
}

// fromLogs goes by the names of the kubelet's logs, which outlast a runtime's files:
// /var/log/containers/POD_NAMESPACE_CONTAINER-ID.log, and /var/log/pods/NAMESPACE_POD_UID.
func (f *Finder) fromLogs(id, podUID string) (pod, name string) {
	for _, tree := range f.Trees {
		for _, link := range f.list(location{tree: tree, path: "/var/log/containers"}) {
			if rest, ok := strings.CutSuffix(link, "-"+id+".log"); ok {
				if parts := strings.Split(rest, "_"); len(parts) == 3 && podName(parts[1], parts[0]) != "" {
					return podName(parts[1], parts[0]), cleanName(parts[2])
				}
			}
		}
		if podUID == "" {
			continue
		}
		for _, dir := range f.list(location{tree: tree, path: "/var/log/pods"}) {
			if parts := strings.Split(dir, "_"); len(parts) == 3 && parts[2] == podUID {
				return podName(parts[0], parts[1]), ""
			}
		}
	}
	return "", ""
}
