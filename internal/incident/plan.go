package incident

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
)

// PlanOf is the way back from a bundle to the request that collected it.
func PlanOf(b *evidence.Bundle) (p request.Plan, err error) {
	if b.Collector == nil {
		return p, errors.New("procwitness did not collect this bundle, so it cannot collect it again; attach what you find")
	}
	if s := b.Subject; s.Kind == evidence.SubjectProcess || s.Kind == evidence.SubjectThread {
		p.PID, p.TID, p.ExpectStartTicks = s.PID, s.TID, s.StartTicks
		return p, nil
	}
	switch name, value, _ := strings.Cut(unescape(b.Universe.Selector), "="); name {
	case "triage":
		p.Triage = true
	case "state":
		p.Scan, p.States = true, value
	case "unit":
		p.Unit = value
	case "cgroup":
		p.Cgroup = value
	case "name":
		p.Name = value
	case "pod":
		p.Pod, p.Container, _ = strings.Cut(value, " container=")
	case "container":
		p.Container = value
	case "peer":
		p.Peer = value
	case "pids":
		for word := range strings.SplitSeq(value, ",") {
			pid, wrong := strconv.Atoi(word)
			p.PIDs, err = append(p.PIDs, pid), errors.Join(err, wrong)
		}
	case "chain from pid":
		return p, errors.New("a chain across hosts is not collected again as a whole: follow the first bundle of its file")
	case "port":
		p.Port, err = strconv.Atoi(value)
	case "pid": // its identity could not be read
		p.PID, err = strconv.Atoi(value)
	case "tree":
		p.Tree, err = strconv.Atoi(value)
		p.ExpectStartTicks = startTicksOf(b, p.Tree)
	case "connection":
		owner, _, _ := strings.Cut(value, ":")
		pid, _ := strconv.Atoi(owner) // the request is validated
		p.Connection, p.ExpectStartTicks = value, startTicksOf(b, pid)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return p, fmt.Errorf("the selector %.100q is not one that can be collected again", b.Universe.Selector)
	}
	return p, nil
}

// startTicksOf returns when a process that the bundle knows of started, so that another with its PID is not taken for it.
func startTicksOf(b *evidence.Bundle, pid int) *uint64 {
	for _, link := range b.Links {
		if link.Subject.PID == pid {
			return link.Subject.StartTicks
		}
	}
	for _, r := range b.Related {
		if r.PID == pid {
			return &r.StartTicks
		}
	}
	return nil
}

// unescape is the inverse of text.Escape.
func unescape(s string) string {
	parts := strings.Split(s, `\x`)
	for i := 1; i < len(parts); i++ {
		part := parts[i]
		if code, err := strconv.ParseUint(part[:min(len(part), 2)], 16, 8); err == nil && len(part) >= 2 {
			parts[i] = string([]byte{byte(code)}) + part[2:]
		} else {
			parts[i] = `\x` + part
		}
	}
	return strings.Join(parts, "")
}
