package collector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/containers"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// names holds the containers of one collection, each of which is read once.
type names struct {
	byKey map[string]*containers.Found
	byPID map[int]*containers.Found
	// diskFailure keeps a disk that hangs from being waited for twice.
	diskFailure observe.Outcome
	took        time.Duration
	leaks       []evidence.LeakedHelper
}

// containerKey is equal for the processes of one container, and empty for a process in none. That includes one that is
// only named after it, in another place.
func containerKey(p surfaces.Listed) string {
	if found := p.Cgroups.Containers(); found != nil {
		return found[len(found)-1].Dir
	}
	if p.LeftCgroups {
		return fmt.Sprint(p.PID)
	}
	return ""
}

func listedOf(id observe.Identity) surfaces.Listed {
	return surfaces.Listed{PID: id.PID, PPID: id.PPID, Name: id.Name, Cgroups: id.Cgroups, LeftCgroups: id.LeftCgroups}
}

// name finds the containers of some processes. No helper of the collection may be running, as it starts its own.
func (j *job) name(processes []surfaces.Listed) {
	n := &j.names
	if n.byKey == nil {
		n.byKey, n.byPID = map[string]*containers.Found{}, map[int]*containers.Found{}
	}
	var queue []surfaces.Listed
	for _, p := range processes {
		key := containerKey(p)
		if key == "" {
			delete(n.byPID, p.PID)
			continue
		}
		if n.byKey[key] == nil {
			n.byKey[key], queue = &containers.Found{Container: evidence.Container{ID: p.Cgroups.ContainerID()}}, append(queue, p)
		}
		n.byPID[p.PID] = n.byKey[key]
	}
	if len(queue) == 0 {
		return
	}
	started := time.Now()
	session, reader := j.newReader()
	// What is in memory is read even after the other reads have run out of time. A disk gets a part of what is left.
	const toEndHelper = 150 * time.Millisecond
	soon, cancel := context.WithDeadline(j.closing, j.deadline.Add(-toEndHelper))
	defer cancel()
	queue, _ = n.read(soon, reader, queue, false)
	if len(queue) > 0 && n.diskFailure.Status == "" {
		brief, cancel := context.WithTimeout(j.reading, time.Until(j.deadline)/3)
		defer cancel()
		if rest, outcome := n.read(brief, reader, queue, true); !outcome.IsOK() {
			queue, n.diskFailure = rest, outcome
		}
	}
	for _, p := range queue {
		if found := n.byPID[p.PID]; n.diskFailure.Status != "" && found.ID != "" {
			found.Outcome = n.diskFailure
		}
	}
	n.leaks = append(n.leaks, session.Close()...)
	n.sharePods()
	n.took += time.Since(started)
}

// read returns the processes whose containers still have no name.
func (n *names) read(ctx context.Context, reader *surfaces.Reader, queue []surfaces.Listed, disks bool) (rest []surfaces.Listed, _ observe.Outcome) {
	asked := make([]surfaces.Contained, len(queue))
	for i, p := range queue {
		asked[i] = surfaces.Contained{PID: p.PID, Cgroups: p.Cgroups.Containers()}
	}
	found, outcome := reader.Containers(ctx, asked, disks)
	for i, p := range queue {
		settled := false
		if i < len(found) {
			*n.byPID[p.PID] = found[i]
			settled = found[i].Named() || found[i].Outcome.IsOK() && !p.LeftCgroups
		}
		if !settled {
			rest = append(rest, p)
		}
	}
	return rest, outcome
}

// sharePods gives a container whose files are gone the pod of the others in the pod's cgroup.
func (n *names) sharePods() {
	pods := map[string]string{}
	for _, found := range n.byKey {
		if found.PodDir != "" && found.Pod != "" {
			pods[found.PodDir] = found.Pod
		}
	}
	for _, found := range n.byKey {
		found.Pod = cmp.Or(found.Pod, pods[found.PodDir])
	}
}

// of returns the container of a process that has been named, or the zero value.
func (n *names) of(pid int) (container evidence.Container) {
	if found := n.byPID[pid]; found != nil {
		container = found.Container
		container.ID = evidence.EscapeText(container.ID) // that of LXC is any text
	}
	return container
}

// among returns the containers of some processes, and the first reason for which one lacks a name.
func (n *names) among(pids []int) (list []evidence.Container, outcome observe.Outcome) {
	index, outcome, lacking := map[*containers.Found]int{}, observe.OK, 0
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(pids))) {
		found := n.byPID[pid]
		if found == nil {
			continue
		}
		if _, seen := index[found]; !seen {
			index[found] = len(list)
			if found.ID != "" {
				list = append(list, n.of(pid))
			}
			if found.Outcome.Status != "" && !found.Outcome.IsOK() {
				if lacking++; lacking == 1 {
					outcome = found.Outcome
				}
			}
		}
		if found.ID != "" {
			list[index[found]].PIDs = append(list[index[found]].PIDs, pid)
		}
	}
	if lacking > 1 {
		outcome.Detail += fmt.Sprintf("; %d more containers lack a name", lacking-1)
	}
	return list, outcome
}

// addContainers adds the containers of the bundle's processes and of some others, which have all been named.
func (a *assembly) addContainers(n *names, pids []int) {
	b := a.bundle
	amend := func(p *evidence.Process) {
		if pids = append(pids, p.PID); n.byPID[p.PID] != nil {
			p.ContainerID = n.of(p.PID).ID
		}
	}
	for i := range b.Processes {
		amend(&b.Processes[i])
	}
	for i := range b.Related {
		amend(&b.Related[i].Process)
	}
	list, outcome := n.among(pids)
	if len(list) == 0 && outcome.IsOK() {
		return
	}
	switch outcome.Status {
	case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusPermissionDenied, evidence.StatusSelfError:
		outcome.Status = evidence.StatusIOError // these would make the bundle partial, and no verdict rests on a name
	default:
	}
	reading := observe.Reading{ID: observe.Containers, Source: "the files of container runtimes", Outcome: outcome, Duration: n.took}
	observe.SetFacts(&reading, evidence.ContainersFacts{Containers: list})
	a.addSurface(reading)
	a.addLeaks(n.leaks)
}

// nameWorld names every process that an analysis has pinned.
func (j *job) nameWorld(w *observe.World) {
	var all []surfaces.Listed
	for _, pid := range slices.Sorted(maps.Keys(w.Processes)) {
		if p := w.Processes[pid]; p != nil {
			all = append(all, listedOf(p.Identity))
		}
	}
	j.name(all)
}

// nameScan names the processes that a scan has found.
func (j *job) nameScan(s *surfaces.Scan) {
	var all []surfaces.Listed
	for _, pid := range slices.Sorted(maps.Keys(s.Processes)) {
		all = append(all, listedOf(s.Processes[pid]))
	}
	j.name(all)
}
