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
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// names holds the containers of one collection, each of which is read once.
type names struct {
	byKey map[string]*containers.Found
	byPID map[int]*containers.Found
	// stalls counts the reads that hung, and stall is the last of them.
	stalls int
	stall  observe.Outcome
	took   time.Duration
	leaks  []evidence.LeakedHelper
}

// containerKey is empty for a process in no container. It is not the ID, which any cgroup can be named after.
func containerKey(p surfaces.Listed) string {
	if found := p.Cgroups.Containers(); found != nil {
		return found[len(found)-1].Dir
	}
	if unplaced(p) {
		return fmt.Sprint(p.PID)
	}
	return ""
}

// unplaced reports a process that has a PID namespace as a container does, and no cgroup that says which.
func unplaced(p surfaces.Listed) bool { return len(p.NSPIDs) > 1 && p.Cgroups.Containers() == nil }

func listedOf(id observe.Identity) surfaces.Listed {
	return surfaces.Listed{PID: id.PID, PPID: id.PPID, Name: id.Name, Cgroups: id.Cgroups, NSPIDs: id.NSPIDs}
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
	queue = n.read(soon, reader, queue, false)
	brief, cancel := context.WithTimeout(j.reading, time.Until(j.deadline)/3)
	defer cancel()
	n.read(brief, reader, queue, true)
	n.leaks = append(n.leaks, session.Close()...)
	n.sharePods()
	n.took += time.Since(started)
}

// read returns the processes whose containers may still get a name. After one that stalls it goes on with the next.
func (n *names) read(ctx context.Context, reader *surfaces.Reader, queue []surfaces.Listed, disks bool) (rest []surfaces.Listed) {
	const maxStalls = 2
	outcome := n.stall
	for len(queue) > 0 && n.stalls < maxStalls {
		asked := make([]surfaces.Contained, len(queue))
		for i, p := range queue {
			asked[i] = surfaces.Contained{PID: p.PID, Cgroups: p.Cgroups.Containers()}
		}
		var found []containers.Found
		found, outcome = reader.Containers(ctx, asked, disks)
		for i, one := range found {
			*n.byPID[queue[i].PID] = one
			if !one.Named() && !one.Outcome.IsOK() {
				rest = append(rest, queue[i])
			}
		}
		queue = queue[len(found):]
		if len(queue) == 0 || !outcome.Stalled() {
			break
		}
		n.stalls, n.stall = n.stalls+1, outcome
		n.fail(queue[:1], outcome)
		queue = queue[1:]
	}
	n.fail(queue, outcome)
	return append(rest, queue...)
}

func (n *names) fail(processes []surfaces.Listed, why observe.Outcome) {
	for _, p := range processes {
		if found := n.byPID[p.PID]; found.ID != "" {
			found.Outcome = why
		}
	}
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
		container.ID = text.Escape(container.ID) // that of LXC is any text
	}
	return container
}

// among returns the containers of some processes, and the first reason for which one lacks a name.
func (n *names) among(pids []int) (list []evidence.Container, outcome observe.Outcome) {
	type identity struct{ id, pod, name string }
	var failures []observe.Outcome
	place := map[identity]int{}
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(pids))) {
		found := n.byPID[pid]
		if found == nil || found.ID == "" && found.Outcome.Status != evidence.StatusProviderAmbiguous {
			continue
		}
		key := identity{found.ID, found.Pod, found.Name}
		if _, seen := place[key]; !seen {
			place[key] = len(list)
			if found.ID != "" {
				list = append(list, n.of(pid))
			}
			if found.Outcome.Status != "" && !found.Outcome.IsOK() {
				failures = append(failures, found.Outcome)
			}
		}
		if found.ID != "" {
			list[place[key]].PIDs = append(list[place[key]].PIDs, pid)
		}
	}
	if len(failures) == 0 {
		return list, observe.OK
	}
	outcome = failures[0]
	if len(failures) > 1 {
		outcome.Detail += fmt.Sprintf("; %d containers in all lack a name", len(failures))
	}
	return list, outcome
}

// addContainers adds the containers of the bundle's processes and of some others, which have all been named.
func (a *assembly) addContainers(n *names, pids []int) {
	b := a.bundle
	amend := func(p *evidence.Process) {
		pids = append(pids, p.PID)
		if n.byPID[p.PID] != nil {
			p.ContainerID = n.of(p.PID).ID
		}
	}
	for i := range b.Processes {
		amend(&b.Processes[i])
	}
	for i := range b.Related {
		amend(&b.Related[i].Process)
	}
	a.addLeaks(n.leaks)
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
