package observe

import (
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// Membership is a line of /proc/PID/cgroup. The v2 hierarchy has no controllers.
type Membership struct {
	Controllers []string
	Path        string
}

// Cgroups is where a process sits in each hierarchy.
type Cgroups []Membership

// CgroupState is what the cgroups of a process, or their ancestors, do to it.
type CgroupState struct {
	FrozenBy  string // the cgroup on which freezing was asked for
	FreezerV1 bool
	FreezeCtl string // the file that thaws it

	MemoryHighBy string // the nearest cgroup that has been over its memory.high

	Stalls []evidence.Stall // the pressure in its own cgroup

	Quotas []Quota
}

// Quota is a limit on CPU time.
type Quota struct {
	Cgroup         string
	Budget, Period time.Duration
	Throttled      uint64 // periods in which it ran out
}

// Path returns the cgroup that says most about the process: the one that systemd or the container
// runtime chose.
func (c Cgroups) Path() string {
	best, rank := "", -1
	for _, m := range c {
		r := 1
		switch {
		case m.Path == "/":
			r = 0
		case len(m.Controllers) == 0:
			r = 3
		case slices.Contains(m.Controllers, "name=systemd"):
			r = 2
		}
		if r > rank {
			best, rank = m.Path, r
		}
	}
	return best
}

// Unit returns the innermost systemd unit that holds the process.
func (c Cgroups) Unit() string {
	for _, part := range slices.Backward(strings.Split(c.Path(), "/")) {
		for _, suffix := range []string{".service", ".scope", ".socket", ".mount", ".swap"} {
			if strings.HasSuffix(part, suffix) {
				return strings.TrimPrefix(part, "_") // systemd's escape for names that the kernel reserves
			}
		}
	}
	return ""
}

// InUnit reports whether a cgroup is in or below a systemd unit or slice, whose ".service" may be left out.
func InUnit(cgroup, unit string) bool {
	return slices.ContainsFunc(strings.Split(cgroup, "/"), func(part string) bool {
		part = strings.TrimPrefix(part, "_")
		return part == unit && strings.Contains(part, ".") || part == unit+".service"
	})
}
