package observe

import "strings"

// ContainerCgroup is a cgroup that is named after a container. Whoever may make cgroups can name one so.
type ContainerCgroup struct {
	ID, Dir string
	LXC     bool
}

// Containers returns those that hold the process, the outermost first.
func (c Cgroups) Containers() (found []ContainerCgroup) {
	for _, m := range c {
		// A zombie outlives its cgroup.
		parts := strings.Split(strings.TrimSuffix(m.Path, " (deleted)"), "/")
		for i, part := range parts {
			// conmon watches a container from outside, in a scope named after it.
			if strings.Contains(part, "conmon-") {
				break
			}
			id, lxc := strings.CutPrefix(part, "lxc.payload.")
			if !lxc {
				id = strings.TrimSuffix(part, ".scope")
				id = id[strings.LastIndexAny(id, "-:")+1:]
			}
			podmanPod := i > 0 && parts[i-1] == "libpod_parent" && id == part
			if lxc && id != "" || IsContainerID(id) && !podmanPod {
				found = append(found, ContainerCgroup{id, strings.Join(parts[:i+1], "/"), lxc})
			}
		}
		if found != nil {
			break
		}
	}
	return found
}

// ContainerID returns the 64 hex digits that Docker, containerd, CRI-O and Podman put in a cgroup's name, or the name
// of an LXC container. The outermost counts, as a container chooses the names below its own.
func (c Cgroups) ContainerID() string {
	if found := c.Containers(); found != nil {
		return found[0].ID
	}
	return ""
}

// IsContainerID reports whether text is 64 hex digits.
func IsContainerID(text string) bool {
	const idLength = 64
	return len(text) == idLength && strings.Trim(text, "0123456789abcdef") == ""
}
