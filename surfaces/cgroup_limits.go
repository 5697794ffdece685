package surfaces

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

var (
	ioLimitFiles = []string{
		"io.max", "blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device", "blkio.throttle.read_iops_device", "blkio.throttle.write_iops_device",
	}
	limitsPlan = []cgroupFiles{
		{"", nil, []string{"memory.max", "memory.current", "memory.events", "memory.stat", "pids.max", "pids.current", "io.max"}},
		{"memory", nil, []string{"memory.limit_in_bytes", "memory.usage_in_bytes", "memory.failcnt", "memory.stat"}},
		{"pids", nil, []string{"pids.max", "pids.current"}},
		{"blkio", nil, ioLimitFiles[1:]},
	}
)

var cgroupLimitsSource = source{
	id: observe.CgroupLimits, from: "cgroup filesystems", userOnly: true, changes: whenItRuns, whyEmpty: "root_cgroup", read: readCgroupLimits,
}

// readCgroupLimits reads the limits on memory, tasks and I/O of a process's cgroups and their ancestors.
func readCgroupLimits(rd *read) observe.Outcome {
	t := rd.target
	levels, text, outcome := rd.readCgroups(rd.ctx, t, rd.id, limitsPlan)
	t.Limits, rd.out.Artifact = nil, text
	for _, level := range levels {
		t.Limits = append(t.Limits, level.limits()...)
	}
	for i, limit := range t.Limits {
		switch {
		case !limit.Reached():
		case limit.Controller == observe.PIDsController:
			all, _ := rd.Processes(rd.ctx, nil) // without the list, the limit alone is named
			t.Limits[i].Filler = fillerOf(limit.Cgroup, all)
		default:
			stat, _ := procfile.ParseStat(rd.fetch(rd.ctx, t, execLock, rd.id, 4096, "stat")[0].Data) // no count shows no thrashing
			t.MajorFaults = stat.MajorFaults
		}
	}
	observe.SetFacts(&rd.out, count{len(t.Limits)})
	return outcome
}

// limits returns those that are set in one cgroup.
func (l cgroupLevel) limits() (found []observe.Limit) {
	const noLimit = 1 << 62 // v1 shows the largest number of whole pages
	number := func(file string) uint64 {
		n, _ := strconv.ParseUint(l.value(file), 10, 64) // "max", and a file that is absent, are zero
		return n
	}
	for _, file := range []string{"memory.max", "memory.limit_in_bytes"} {
		if most := number(file); most > 0 && most < noLimit {
			stat := func(key string) uint64 {
				return max(l.counter("memory.stat", key), l.counter("memory.stat", "total_"+key))
			}
			found = append(found, observe.Limit{
				Controller: observe.MemoryController, Cgroup: l.name, File: file, Max: most,
				Used: number("memory.current") + number("memory.usage_in_bytes"), Hits: l.counter("memory.events", "max") + number("memory.failcnt"),
				Refaults: stat("workingset_refault") + stat("workingset_refault_file") + stat("workingset_refault_anon"),
			})
		}
	}
	if most := number("pids.max"); most > 0 {
		found = append(found, observe.Limit{Controller: observe.PIDsController, Cgroup: l.name, File: "pids.max", Max: most, Used: number("pids.current")})
	}
	for _, file := range ioLimitFiles {
		for line := range strings.Lines(l.files[file]) { // "8:0 rbps=1048576 wbps=max ..." or "8:0 1048576"
			if fields := slices.DeleteFunc(strings.Fields(line), func(f string) bool { return strings.HasSuffix(f, "=max") }); len(fields) > 1 {
				found = append(found, observe.Limit{
					Controller: observe.IOController, Cgroup: l.name, File: file, Device: fields[0], Rates: strings.Join(fields[1:], " "),
				})
			}
		}
	}
	return found
}

// fillerOf returns the process that accounts for most of the tasks in a cgroup. In v1 a zombie has left its cgroup and
// still counts, so it goes by its parent.
func fillerOf(cgroup string, all []Listed) observe.Filler {
	inside := map[int]*observe.Filler{}
	for _, p := range all {
		if !p.Zombie && slices.ContainsFunc(p.Cgroups, func(m observe.Membership) bool {
			return (len(m.Controllers) == 0 || slices.Contains(m.Controllers, "pids")) && observe.Under(m.Path, cgroup)
		}) {
			inside[p.PID] = &observe.Filler{PID: p.PID, Name: p.Name, Threads: p.Threads}
		}
	}
	if len(inside) == 0 {
		return observe.Filler{}
	}
	for _, p := range all {
		switch parent := inside[p.PPID]; {
		case parent == nil:
		case p.Zombie:
			parent.Zombies++
		case inside[p.PID] != nil:
			parent.Children++
		}
	}
	return *slices.MaxFunc(slices.Collect(maps.Values(inside)), func(x, y *observe.Filler) int {
		return cmp.Or(x.Threads+x.Children+x.Zombies-y.Threads-y.Children-y.Zombies, y.PID-x.PID)
	})
}
