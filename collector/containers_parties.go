package collector

import (
	"context"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// meet keeps where the pinned processes of an analysis are, so that those with a part in a cause can be named later.
func (j *job) meet(w *observe.World) {
	if j.met == nil {
		j.met = map[int]surfaces.Listed{}
	}
	for pid, p := range w.Processes {
		if p != nil {
			j.met[pid] = listedOf(p.Identity)
		}
	}
}

// nameParties gives each process in some causes its container, and returns their PIDs.
func (j *job) nameParties(facts *evidence.CausesFacts) (pids []int) {
	var parties []*evidence.Party
	for _, cause := range facts.Causes {
		for _, list := range [][]evidence.Party{cause.Waiters, cause.Culprits} {
			for i := range list {
				parties = append(parties, &list[i])
			}
		}
		for _, wait := range cause.Chain {
			for _, holder := range wait.Holders {
				pids = append(pids, holder.PID)
			}
		}
	}
	for i := range facts.Unjudged {
		parties = append(parties, &facts.Unjudged[i].Party)
	}
	unmet := j.listUnmet(parties)
	for _, party := range parties {
		pids = append(pids, party.PID)
	}
	var all []surfaces.Listed
	for _, pid := range pids {
		if p, met := j.met[pid]; met {
			all = append(all, p)
		}
	}
	j.name(slices.Concat(all, unmet))
	for _, party := range parties {
		if j.names.byPID[party.PID] != nil {
			c := j.names.of(party.PID)
			party.ContainerID, party.Pod, party.Container, party.Image = c.ID, c.Pod, c.Name, c.Image
		}
	}
	return pids
}

// listUnmet reads the cgroups of the parties that were never pinned, as those of a crowd.
func (j *job) listUnmet(parties []*evidence.Party) []surfaces.Listed {
	unmet := map[int]string{}
	for _, party := range parties {
		if _, met := j.met[party.PID]; !met {
			unmet[party.PID] = party.Name
		}
	}
	if len(unmet) == 0 {
		return nil
	}
	session, reader := j.newReader()
	list, _ := reader.Processes(j.reading, slices.Sorted(maps.Keys(unmet))) // one that is missed only lacks its names
	j.names.leaks = append(j.names.leaks, session.Close()...)
	return slices.DeleteFunc(list, func(p surfaces.Listed) bool { return text.Escape(p.Name) != unmet[p.PID] })
}

// Containers returns the containers that have a process on this host, with their PIDs. problem says why some may be
// missing or lack a name, and is empty if none does.
func (c *Collector) Containers(ctx context.Context, options Options) (list []evidence.Container, problem string, err error) {
	if err := options.validate(); err != nil {
		return nil, "", err
	}
	j, err := c.begin(ctx, options)
	if err != nil {
		return nil, "", err
	}
	defer j.cancel()
	session, reader := j.newReader()
	all, listed := reader.Processes(j.reading, nil)
	session.Close()
	if len(all) == 0 && !listed.IsOK() {
		return nil, "", listed
	}
	list, outcome := j.containersOf(all)
	if !listed.IsOK() {
		outcome = listed
	}
	return list, text.Escape(outcome.Detail), nil
}

func (j *job) containersOf(all []surfaces.Listed) ([]evidence.Container, observe.Outcome) {
	j.name(all)
	return j.names.among(slices.Collect(maps.Keys(j.names.byPID)))
}
