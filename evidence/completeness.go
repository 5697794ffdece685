package evidence

import (
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/terms"
)

// recheckSurface is the second reading of a process's identity.
const recheckSurface = "identity.recheck"

// Completeness derives whether b is complete. What b says of itself is ignored.
func (c *Contract) Completeness(b *Bundle) Completeness {
	if len(c.gaps(b)) > 0 {
		return Partial
	}
	return Complete
}

// gaps returns the reasons for which b is partial.
func (c *Contract) gaps(b *Bundle) []string {
	var gaps []string
	u := &b.Universe
	if u.TerminationReason != Exhausted {
		gaps = append(gaps, "the enumeration ended early: "+string(u.TerminationReason))
	}
	if u.ExpectedCount == nil {
		gaps = append(gaps, "the expected count is unknown: "+u.ExpectedCountReason)
	} else if *u.ExpectedCount != u.ObservedCount {
		gaps = append(gaps, fmt.Sprintf("observed %d of %d expected", u.ObservedCount, *u.ExpectedCount))
	}
	coverage := slices.Concat(u.CoverageSurfaces, c.Coverage(b.Subject.Kind))
	if len(coverage) == 0 {
		gaps = append(gaps, "no coverage surface is declared")
	}
	read := make(map[string]bool, len(coverage))
	for _, id := range coverage {
		read[id] = false
	}
	for i := range b.Surfaces {
		s := &b.Surfaces[i]
		_, covers := read[s.ID]
		if covers {
			read[s.ID] = true
		}
		if c.makesPartial(s, covers) {
			gaps = append(gaps, s.ID+" is "+string(s.Status)+" ("+s.Reason+")")
		}
	}
	for _, id := range coverage {
		if !read[id] {
			gaps, read[id] = append(gaps, id+" is missing"), true
		}
	}
	return gaps
}

// MakesPartial reports whether the surface s of b is by itself a reason for b to be partial.
func (c *Contract) MakesPartial(b *Bundle, s *Surface) bool {
	return c.makesPartial(s, slices.Contains(b.Universe.CoverageSurfaces, s.ID) || slices.Contains(c.Coverage(b.Subject.Kind), s.ID))
}

func (c *Contract) makesPartial(s *Surface, covers bool) bool {
	spec, _ := terms.Lookup(c.spec.Statuses, s.Status)
	return spec.MakesPartial || covers && s.Status != StatusOK || s.ID == recheckSurface && s.Status == StatusIdentityRace
}

// surfaceIndex finds a bundle's surfaces by ID.
type surfaceIndex map[string]*Surface

func indexSurfaces(b *Bundle) surfaceIndex {
	index := make(surfaceIndex, len(b.Surfaces))
	for i := range slices.Backward(b.Surfaces) {
		index[b.Surfaces[i].ID] = &b.Surfaces[i]
	}
	return index
}

// status is empty for a surface that the bundle lacks.
func (x surfaceIndex) status(id string) Status {
	if s := x[id]; s != nil {
		return s.Status
	}
	return ""
}

// raced reports whether the surface was read from a process whose identity then changed.
func (x surfaceIndex) raced(id string) bool {
	if suffix := strings.LastIndexByte(id, '@'); suffix >= 0 {
		return x.status(recheckSurface+id[suffix:]) == StatusIdentityRace
	}
	family, _, _ := strings.Cut(id, ".")
	ofTarget := family == "thread" || family == "process" || family == "cgroup" || family == "identity" && id != "identity.boot_id"
	return ofTarget && x.status(recheckSurface) == StatusIdentityRace
}
