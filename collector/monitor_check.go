package collector

import (
	"context"
	"errors"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/observe"
)

// Check implements monitor.Host. A cause stays unless those behind it are gone or have let go, or nothing could ever show that.
func (h *monitorHost) Check(ctx context.Context, causes []evidence.Cause, gone func(pid int) bool) []monitor.Doubt {
	var (
		later holds.Later
		pids  []int
	)
	for i := range causes {
		for _, pid := range later.Lacks(&causes[i]) {
			if gone(pid) {
				later.AddGone(pid)
			} else if !slices.Contains(pids, pid) {
				pids = append(pids, pid)
			}
		}
	}
	partial, doubts := h.readAgain(ctx, pids[:min(len(pids), maxSuspects)], &later), make([]monitor.Doubt, len(causes))
	for i := range causes {
		cause := &causes[i]
		found := later.Check(cause)
		unread := len(later.Lacks(cause)) > 0 || slices.ContainsFunc(new(holds.Later).Lacks(cause), func(pid int) bool { return partial[pid] })
		switch {
		case found.Change == evidence.ChangePersists:
			doubts[i] = monitor.Doubt{State: monitor.Held, Why: found.Detail}
		case found.Change != "" && unread:
			doubts[i] = monitor.Doubt{State: monitor.Unread, Why: found.Detail}
		case found.Change != "":
			doubts[i] = monitor.Doubt{State: monitor.Unconfirmed, Why: found.Detail}
		}
	}
	return doubts
}

// readAgain collects some processes, and returns those that it could read only in part.
func (h *monitorHost) readAgain(ctx context.Context, pids []int, later *holds.Later) (partial map[int]bool) {
	if len(pids) == 0 {
		return nil
	}
	partial = map[int]bool{}
	// After any other error some are not read, which keeps their causes.
	err := h.collector.Collect(ctx, Request{Options: h.options(), PIDs: pids}, func(b *evidence.Bundle) (string, error) {
		later.Add(b)
		partial[b.Subject.PID] = slices.ContainsFunc(b.Surfaces, isGap)
		if selection, ok := evidence.FactsOf[selectionFacts](b, observe.Selection); ok {
			later.AddGone(selection.Gone...)
		}
		return "", nil
	})
	if errors.Is(err, ErrNoTarget) {
		later.AddGone(pids...)
	}
	return partial
}

// isGap is true of a read that could hide what a process holds. Without root some others always fail.
func isGap(surface evidence.Surface) bool {
	needed := slices.Contains([]string{observe.ThreadState, observe.Syscall, observe.FDs, observe.RuntimeTasks}, surface.ID)
	switch surface.Status {
	case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusSelfError:
		return true
	case evidence.StatusTruncated, evidence.StatusIOError, evidence.StatusPermissionDenied:
		return needed
	default:
		return false
	}
}
