package collector

import (
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// shortestID is the least of an ID that chooses a container. A misspelt "db" must not.
const shortestID = 4

func validPod(pod string) bool {
	namespace, name, _ := strings.Cut(pod, "/")
	return namespace != "" && name != "" && !strings.Contains(name, "/")
}

// containerSelector chooses the processes of a pod, of a container, or of a container in a pod.
func (j *job) containerSelector(request Request, all []surfaces.Listed) (selector, error) {
	var labels, flags []string
	for _, part := range [][2]string{{"pod", request.Pod}, {"container", request.Container}} {
		if part[1] != "" {
			labels, flags = append(labels, part[0]+"="+part[1]), append(flags, "--"+part[0]+" "+explain.Quote(part[1]))
		}
	}
	s := selector{text: strings.Join(labels, " "), flag: strings.Join(flags, " ")}
	running, outcome := j.containersOf(all)
	chosen := running
	if request.Pod != "" {
		chosen = where(chosen, func(c evidence.Container) bool { return c.Pod == request.Pod })
		s.hint = suggestPods(request.Pod, running)
	}
	if request.Container != "" && (len(chosen) > 0 || request.Pod == "") {
		s.hint = suggestContainers(request, chosen)
		chosen = withNameOrID(chosen, request.Container)
		if err := ambiguity(s.flag, chosen); err != nil {
			return s, err
		}
	}
	if !outcome.IsOK() {
		s.hint += "; not every container could be named: " + text.Escape(outcome.Detail)
	}
	keys, members := map[int]string{}, map[int]bool{}
	for _, p := range all {
		keys[p.PID] = containerKey(p)
	}
	for _, c := range chosen {
		for _, pid := range c.PIDs {
			members[pid] = true
		}
	}
	s.matches = func(p surfaces.Listed) bool {
		return members[p.PID] && (containerKey(p) == keys[p.PID] || unplaced(p)) // it may have begun to exit
	}
	return s, nil
}

func where(all []evidence.Container, keep func(evidence.Container) bool) []evidence.Container {
	return slices.DeleteFunc(slices.Clone(all), func(c evidence.Container) bool { return !keep(c) })
}

// withNameOrID also takes an ID as kubectl prints it, and a name as docker inspect does. A name wins over the start of an ID.
func withNameOrID(all []evidence.Container, given string) []evidence.Container {
	if _, id, ok := strings.Cut(given, "://"); ok {
		given = id
	}
	given = strings.TrimPrefix(given, "/")
	if whole := where(all, func(c evidence.Container) bool { return c.ID == given }); len(whole) > 0 {
		return whole
	}
	if named := where(all, func(c evidence.Container) bool { return c.Name == given && given != "" }); len(named) > 0 {
		return named
	}
	return where(all, func(c evidence.Container) bool {
		return len(given) >= shortestID && observe.IsContainerID(c.ID) && strings.HasPrefix(c.ID, given)
	})
}

// ambiguity takes a container of a pod for the same as its earlier run that has not ended yet.
func ambiguity(flag string, chosen []evidence.Container) error {
	const named = 8
	if !slices.ContainsFunc(chosen, func(c evidence.Container) bool {
		first := chosen[0]
		return c.ID != first.ID && (c.Pod == "" || c.Pod != first.Pod || c.Name != first.Name)
	}) {
		return nil
	}
	var list []string
	for _, c := range chosen[:min(len(chosen), named)] {
		words := c.ID[:min(len(c.ID), 12)]
		if c.Pod != "" {
			words += " in pod " + c.Pod
		} else if c.Runtime != "" {
			words += " of " + c.Runtime
		}
		list = append(list, words)
	}
	if len(chosen) > named {
		list = append(list, fmt.Sprint(len(chosen)-named, " more"))
	}
	return invalid(fmt.Sprintf("%s is ambiguous, as %d containers match: %s; give an ID, or the pod too",
		flag, len(chosen), strings.Join(list, ", ")))
}

func suggestPods(given string, running []evidence.Container) string {
	var pods, namesakes []string
	_, name, _ := strings.Cut(given, "/")
	for _, c := range running {
		if c.Pod != "" {
			pods = append(pods, c.Pod)
		}
		if strings.HasSuffix(c.Pod, "/"+name) {
			namesakes = append(namesakes, c.Pod)
		}
	}
	if len(pods) == 0 {
		return "; no pod is known to run on this host"
	}
	if hint := didYouMean(slices.Concat(namesakes, text.Near(given, pods))); hint != "" {
		return hint
	}
	return "; it is on another node, or all its processes have ended"
}

func suggestContainers(request Request, among []evidence.Container) string {
	var names []string
	for _, c := range among {
		if c.Name != "" {
			names = append(names, c.Name)
		}
	}
	if nearest := text.Near(request.Container, names); len(nearest) > 0 || request.Pod == "" {
		return didYouMean(nearest)
	}
	return didYouMean(names)
}
