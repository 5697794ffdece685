package collector

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// selector chooses processes by what their status and cgroup files say. It never looks at a command
// line, which can block.
type selector struct {
	text, flag string
	matches    func(surfaces.Listed) bool
	hint       string // follows the error if nothing matches
}

func newSelector(request Request, all []surfaces.Listed, onPort map[int]bool) selector {
	build := func(name, value string, matches func(surfaces.Listed) bool) selector {
		return selector{text: name + "=" + value, flag: "--" + name + " " + explain.Quote(value), matches: matches}
	}
	inCgroup := func(test func(path string) bool) func(surfaces.Listed) bool {
		return func(p surfaces.Listed) bool {
			return slices.ContainsFunc(p.Cgroups, func(m observe.Membership) bool { return test(m.Path) })
		}
	}
	switch {
	case len(request.PIDs) > 0:
		var words []string
		chosen := map[int]bool{}
		for _, pid := range slices.Compact(slices.Sorted(slices.Values(request.PIDs))) {
			words, chosen[pid] = append(words, strconv.Itoa(pid)), true
		}
		matches := func(p surfaces.Listed) bool { return chosen[p.PID] }
		if request.Peer != "" {
			return build("peer", request.Peer, matches)
		}
		return selector{text: "pids=" + strings.Join(words, ","), flag: strings.Join(words, " "), matches: matches}
	case request.Port != 0:
		return build("port", fmt.Sprint(request.Port), func(p surfaces.Listed) bool { return onPort[p.PID] })
	case request.Name != "":
		const commBytes = 15 // what the kernel keeps of a name
		return build("name", request.Name, func(p surfaces.Listed) bool {
			return p.Name == request.Name || len(p.Name) == commBytes && strings.HasPrefix(request.Name, p.Name)
		})
	case request.Unit != "":
		return build("unit", request.Unit, inCgroup(func(cgroup string) bool { return observe.InUnit(cgroup, request.Unit) }))
	case request.Cgroup != "":
		wanted := cgroupNames(request.Cgroup)
		return build("cgroup", request.Cgroup, inCgroup(func(cgroup string) bool {
			return slices.ContainsFunc(wanted, func(dir string) bool { return observe.Under(cgroup, dir) })
		}))
	}
	family, children := map[int]bool{request.Tree: true}, map[int][]int{}
	for _, p := range all {
		children[p.PPID] = append(children[p.PPID], p.PID)
	}
	for queue := []int{request.Tree}; len(queue) > 0; queue = queue[1:] {
		for _, pid := range children[queue[0]] {
			if !family[pid] {
				family[pid], queue = true, append(queue, pid)
			}
		}
	}
	return build("tree", fmt.Sprint(request.Tree), func(p surfaces.Listed) bool { return p.PID == request.Tree || family[p.PID] && family[p.PPID] })
}

// cgroupNames returns what a cgroup may be called in /proc, when a user gives it with or without the
// place where its hierarchy is mounted.
func cgroupNames(given string) []string {
	given = path.Clean("/" + given)
	rest, mounted := strings.CutPrefix(given, "/sys/fs/cgroup/")
	if !mounted {
		return []string{given}
	}
	names := []string{"/" + rest}
	hierarchies := []string{"unified", "systemd", "cpu", "cpuacct", "cpu,cpuacct", "cpuset", "memory", "freezer", "pids", "blkio", "devices"}
	if first, below, ok := strings.Cut(rest, "/"); ok && slices.Contains(hierarchies, first) {
		names = append(names, "/"+below)
	}
	return names
}
