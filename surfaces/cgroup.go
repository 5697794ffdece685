package surfaces

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// cgroupFiles names what to read in one hierarchy: in the process's own cgroup, and, since a limit or
// a freeze is inherited, in each ancestor too.
type cgroupFiles struct {
	controller   string // empty for v2
	own, lineage []string
}

var cgroupPlan = []cgroupFiles{
	{"", []string{"cgroup.events", "memory.current", "memory.max", "memory.swap.current", "pids.current", "pids.max", "io.stat", "io.max",
		"cpu.pressure", "memory.pressure", "io.pressure"},
		[]string{"cgroup.freeze", "cpu.max", "cpu.stat", "memory.high", "memory.events"}},
	{"freezer", []string{"freezer.state"}, []string{"freezer.self_freezing"}},
	{"cpu", nil, []string{"cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.stat"}},
	{"cpuacct", []string{"cpuacct.usage"}, nil},
	{"memory", []string{"memory.usage_in_bytes", "memory.limit_in_bytes", "memory.failcnt", "memory.oom_control"}, nil},
	{"pids", []string{"pids.current", "pids.max"}, nil},
	{"blkio", []string{"blkio.throttle.io_service_bytes"}, nil},
}

const maxCgroupDepth = 32

// cgroupLevel is one cgroup with the files that were read in it.
type cgroupLevel struct {
	name, dir string
	wanted    []string
	files     map[string]string
}

func (l cgroupLevel) value(file string) string { return strings.TrimSpace(l.files[file]) }

func (l cgroupLevel) counter(file, key string) uint64 {
	n, _ := strconv.ParseUint(keyValue([]byte(l.files[file]), key), 10, 64) // absent is zero
	return n
}

var cgroupSource = source{
	id: observe.CgroupCounters, from: "cgroup filesystems", when: forEvery, changes: whenItRuns, whyEmpty: "root_cgroup",
	read: func(rd *read) observe.Outcome {
		t := rd.target
		levels, raw, outcome := rd.readCgroups(rd.ctx, t, rd.id, cgroupPlan)
		t.Control, rd.out.Artifact = interpretCgroups(levels), raw
		observe.SetFacts(&rd.out, evidence.CgroupFacts{
			Cgroup: text.Escape(t.Cgroups.Path()), FrozenBy: text.Escape(t.Control.FrozenBy),
			MemoryHighBy: text.Escape(t.Control.MemoryHighBy), Files: bytes.Count(rd.out.Artifact, []byte(" <==\n")),
			Stalls: t.Control.Stalls,
		})
		return outcome
	},
}

func (r *Reader) readCgroups(ctx context.Context, t *Target, surface string, plans []cgroupFiles) (levels []cgroupLevel, text []byte, outcome observe.Outcome) {
	if membership := t.Readings.Outcome(observe.Cgroup); membership.Stalled() {
		return nil, nil, observe.Behind(observe.Cgroup)
	} else if !membership.IsOK() {
		return nil, nil, membership
	}
	if outcome = r.findCgroupMounts(ctx); !outcome.Usable() {
		return nil, nil, outcome
	}
	levels = planCgroups(plans, t.Cgroups, r.cgroupMounts)
	if len(levels) == 0 {
		return nil, nil, observe.Fail(evidence.StatusUnsupported, "not_mounted", "no cgroup filesystem that holds the process is mounted here")
	}
	var paths []string
	for _, level := range levels {
		for _, name := range level.wanted {
			paths = append(paths, path.Join(level.dir, name))
		}
	}
	files, outcome := r.fetchCgroupFiles(ctx, t, surface, paths), observe.OK
	for _, level := range levels {
		for _, name := range level.wanted {
			file := files[0]
			files = files[1:]
			// A controller that is off has no files, and pressure can be switched off.
			if file.Outcome.Status != evidence.StatusNotFound && file.Outcome.Status != evidence.StatusUnsupported {
				outcome = worse(outcome, file.Outcome)
			}
			level.files[name] = string(file.Data)
			text = appendFile(text, path.Join(level.dir, name), file.Data)
		}
	}
	return levels, text, outcome
}

// planCgroups lists the cgroups to read, in each hierarchy from the process's own upwards.
func planCgroups(plans []cgroupFiles, cgroups observe.Cgroups, mounts []observe.Mount) []cgroupLevel {
	var levels []cgroupLevel
	for _, plan := range plans {
		member := slices.IndexFunc(cgroups, func(m observe.Membership) bool {
			return slices.Contains(m.Controllers, plan.controller) || plan.controller == "" && len(m.Controllers) == 0
		})
		// A path through ".." lies outside the collector's cgroup namespace.
		if member < 0 || path.Clean(cgroups[member].Path) != cgroups[member].Path {
			continue
		}
		name := cgroups[member].Path
		found := slices.IndexFunc(mounts, func(m observe.Mount) bool {
			serves := m.Type == "cgroup2" && plan.controller == "" || m.Type == "cgroup" && slices.Contains(strings.Split(m.Options, ","), plan.controller)
			return serves && observe.Under(name, m.Root)
		})
		if found < 0 {
			continue
		}
		mount, wanted := mounts[found], slices.Concat(plan.own, plan.lineage)
		for depth := 0; depth < maxCgroupDepth && len(wanted) > 0; depth++ {
			dir := path.Join(mount.Point, strings.TrimPrefix(name, mount.Root))
			levels = append(levels, cgroupLevel{name, dir, wanted, map[string]string{}})
			if name == mount.Root {
				break
			}
			name, wanted = path.Dir(name), plan.lineage
		}
	}
	return levels
}

// interpretCgroups finds the cgroups that freeze or throttle the process.
func interpretCgroups(levels []cgroupLevel) (state observe.CgroupState) {
	for _, level := range levels {
		value, counter := level.value, level.counter
		switch {
		case state.FrozenBy != "":
		case value("cgroup.freeze") == "1":
			state.FrozenBy, state.FreezeCtl = level.name, path.Join(level.dir, "cgroup.freeze")
		case value("freezer.self_freezing") == "1":
			state.FrozenBy, state.FreezeCtl, state.FreezerV1 = level.name, path.Join(level.dir, "freezer.state"), true
		}
		state.FreezeCtl = strings.TrimPrefix(state.FreezeCtl, hostRoot) // as an operator on the host knows it
		if high := value("memory.high"); state.MemoryHighBy == "" && high != "" && high != "max" && counter("memory.events", "high") > 0 {
			state.MemoryHighBy = level.name
		}
		for _, resource := range []string{"cpu", "memory", "io"} {
			if stalls, err := parsePressure(resource, []byte(level.files[resource+".pressure"])); err == nil && level.name != "/" {
				state.Stalls = append(state.Stalls, stalls...)
			}
		}
		quota := strings.Fields(value("cpu.max") + " " + value("cpu.cfs_quota_us") + " " + value("cpu.cfs_period_us"))
		if len(quota) == 2 {
			// "max" and -1 stand for no limit, and do not parse.
			budget, err1 := strconv.ParseUint(quota[0], 10, 44)
			period, err2 := strconv.ParseUint(quota[1], 10, 44)
			if err1 == nil && err2 == nil {
				state.Quotas = append(state.Quotas, observe.Quota{
					Cgroup: level.name, Throttled: counter("cpu.stat", "nr_throttled"),
					Budget: time.Duration(budget) * time.Microsecond, Period: time.Duration(period) * time.Microsecond,
				})
			}
		}
	}
	return state
}
