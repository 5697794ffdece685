package evidence

import (
	"path"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/origin"
)

// ProcessChange is a member of a selection in either bundle. A PID with other start ticks is another process.
type ProcessChange struct {
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`
	Change     Change `json:"change"`
}

// causes compares two triages or selections by root cause, which can outlive every process that had a part in it.
func (d *Diff) causes(earlier, later *view, sameSelector bool) {
	recorded := make(map[string]CauseChange)
	for _, c := range later.followUp.Causes {
		recorded[c.ID] = c
	}
	s, matched := newSearch(later.Bundle), make(map[string]bool)
	for _, seen := range earlier.SeenCauses() {
		c, is := s.lookFor(&seen)
		// The follow-up had the bundles of the members to go by as well.
		known, followed := recorded[c.ID]
		switch {
		case is != nil:
			matched[is.ID] = true
		case !sameSelector:
			c.Change, c.Detail = ChangeNotObserved, "the selectors differ"
		case followed:
			c = known
		case later.Subject.Kind != SubjectHost: // the waits of one process are compared one by one
			continue
		case c.Change == ChangeCleared && seen.Cause.namesAHolder():
			c.Change, c.Detail = ChangeNotObserved, "nobody waits now, but only 'collect --follows' reads the culprit again"
		}
		if followed || later.Subject.Kind == SubjectHost {
			d.Causes = append(d.Causes, c)
		}
	}
	if later.Subject.Kind != SubjectHost {
		return
	}
	added := pick(earlier.index[causesSurface] != nil, earlier.lacked(), ChangeFirstObserved)
	for _, is := range s.found {
		if !matched[is.ID] {
			d.Causes = append(d.Causes, CauseChange{ID: is.ID, Change: added, Kind: is.Kind, Summary: is.Summary})
		}
	}
}

func (d *Diff) members(earlier, later *view) {
	then, now := earlier.members(), later.members()
	// A selection that was left raw, and sealed afterwards, does not link to its members.
	left := pick(len(now) > 0 && later.covers || later.followUp.Gone, ChangeLeftSelection, ChangeNotObserved)
	added := pick(len(then) > 0 && earlier.covers || earlier.followUp.Gone, ChangeAdded, ChangeFirstObserved)
	for was, is := range pairs(then, now, func(p *Party) Party { return *p }) {
		p := either(is, was)
		change := pick(is == nil, left, pick(was == nil, added, ChangePersists))
		d.Processes = append(d.Processes, ProcessChange{p.PID, p.StartTicks, change})
	}
}

// plainSelector gives one spelling to the selectors that choose the same processes.
func plainSelector(selector string) string {
	switch name, value, _ := strings.Cut(selector, "="); name {
	case "unit":
		return strings.TrimSuffix(selector, ".service")
	case "cgroup":
		return name + "=" + path.Clean("/"+strings.TrimPrefix(value, "/sys/fs/cgroup/"))
	}
	return selector
}

// retired reports whether a claim is the collector's reading of an earlier moment, which a follow-up reads anew.
func (v *view) retired(c *Claim) bool {
	return v.index[origin.FollowUp] != nil && c.Type == Inference && origin.Claim(c.ID) &&
		slices.ContainsFunc(v.Links, func(l Link) bool { return l.Digest == v.followUp.Follows })
}
