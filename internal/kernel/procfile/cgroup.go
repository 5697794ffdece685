package procfile

import (
	"fmt"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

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
