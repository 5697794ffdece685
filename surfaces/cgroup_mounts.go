package surfaces

import (
	"context"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// hostRoot leads to the host's files from a pod that shares its PID namespace.
const hostRoot = "/proc/1/root"

// findCgroupMounts looks in the collector's own mount table: /proc/PID/cgroup is written from the reader's point of
// view, not the target's. A pod has only its own cgroups mounted, and finds the others where PID 1 has them.
func (r *Reader) findCgroupMounts(ctx context.Context) observe.Outcome {
	if r.cgroupMounts != nil {
		return observe.OK
	}
	own, outcome := r.cgroupMountsOf(ctx, "self", "")
	if r.cgroupMounts = own; len(own) > 0 && !slices.ContainsFunc(own, func(m observe.Mount) bool { return m.Root != "/" }) {
		return outcome
	}
	// Anyone may read that table, and only some may follow the link.
	if _, err := procfile.Root.Link(hostRoot); err == nil {
		host, _ := r.cgroupMountsOf(ctx, "1", hostRoot) // without them, the cgroups are said not to be mounted
		r.cgroupMounts = slices.Concat(host, own)
	}
	return outcome
}

func (r *Reader) cgroupMountsOf(ctx context.Context, process, root string) ([]observe.Mount, observe.Outcome) {
	table := r.fetch(ctx, nil, 0, observe.CgroupCounters, mountsLimit, "/proc/"+process+"/mountinfo")[0]
	mounts, _ := parseMounts(table.Data) // a line that does not parse is no cgroup mount
	mounts = slices.DeleteFunc(mounts, func(m observe.Mount) bool { return m.Type != "cgroup" && m.Type != "cgroup2" })
	for i, m := range mounts {
		var controllers []string
		if m.Type == "cgroup" {
			controllers = strings.Split(m.Options, ",")
		}
		mounts[i].Root, mounts[i].Point = procfile.HostCgroupPath(controllers, m.Root), root+m.Point
	}
	return mounts, table.Outcome
}
