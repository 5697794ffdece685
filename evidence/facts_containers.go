package evidence

// ContainersFacts are the facts of the surface host.containers. A bundle has it if any of its processes is in a container.
type ContainersFacts struct {
	Containers []Container `json:"containers"`
}

// Container is a container under the names that its runtime's files give it. A name that they lack is empty.
type Container struct {
	ID      string `json:"id"`
	Runtime string `json:"runtime,omitzero"` // containerd, cri-o, docker, podman or lxc
	Pod     string `json:"pod,omitzero"`     // "NAMESPACE/NAME"
	// Name is unique only within the pod, if there is one. A pod's sandbox is called "POD".
	Name  string `json:"name,omitzero"`
	Image string `json:"image,omitzero"`
	// PIDs are those of its processes that the bundle names.
	PIDs []int `json:"pids"`
}

// ContainersOf returns the container of each process of a bundle that is in one, by PID.
func ContainersOf(b *Bundle) map[int]Container {
	facts, _ := FactsOf[ContainersFacts](b, "host.containers")
	byPID := map[int]Container{}
	for _, container := range facts.Containers {
		for _, pid := range container.PIDs {
			byPID[pid] = container
		}
	}
	return byPID
}
