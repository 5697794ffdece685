package procfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// ReadCgroups reads the cgroup file of a process. Under cgroup v1 a thread that exits is shown in the root, so where
// the first has exited, another one is asked.
func ReadCgroups(dir Dir, leaderless bool, buf []byte) ([]byte, error) {
	namespaceRoots() // it reads cgroups too, so it must run where the caller can give up on it
	if leaderless {
		const enough = 64
		tids, _ := dir.Numbers("task", enough)
		for _, tid := range tids {
			data, _ := dir.Read("task/"+strconv.Itoa(tid)+"/cgroup", buf, StatusLimit)
			if cgroups, _ := ParseHostCgroups(data); slices.ContainsFunc(cgroups, belowV1Root) {
				return data, nil
			}
		}
	}
	return dir.Read("cgroup", buf, StatusLimit)
}

func belowV1Root(m observe.Membership) bool { return len(m.Controllers) > 0 && m.Path != "/" }

// ParseCgroups parses /proc/PID/cgroup (kernel/cgroup/cgroup.c). A path can hold colons, but no
// newline.
func ParseCgroups(data []byte) (observe.Cgroups, error) {
	var cgroups observe.Cgroups
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 || !strings.HasPrefix(fields[2], "/") {
			return nil, fmt.Errorf("cgroup line %d is not ID:CONTROLLERS:PATH", len(cgroups)+1)
		}
		membership := observe.Membership{Path: fields[2]}
		if fields[1] != "" {
			membership.Controllers = strings.Split(fields[1], ",")
		}
		cgroups = append(cgroups, membership)
	}
	return cgroups, nil
}
