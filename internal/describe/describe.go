// Package describe holds the phrases and percentages that verdicts, reports and MCP answers derive from a bundle's
// facts. It imports only evidence.
package describe

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
)

// Who names the thread or task of a step, and its process: "thread 815 of store (812)".
func Who(s evidence.WatchStep) string {
	process := fmt.Sprintf("%s (%d)", s.Name, s.PID)
	switch {
	case s.Task != "" && (s.TID == 0 || s.TID != s.PID):
		return s.Task + " of " + process
	case s.TID != 0 && s.TID != s.PID:
		return fmt.Sprintf("thread %d of %s", s.TID, process)
	}
	return process
}

// IsIdle reports whether a step was waiting for work.
func IsIdle(s evidence.WatchStep) bool { return s.Doing == "waiting for work" }

// SampleRate returns the samples that a watch took in a second.
func SampleRate(f *evidence.WatchFacts) int {
	return int((int64(f.Samples)*1000 + f.DurationMS/2) / max(f.DurationMS, 1))
}

// ActivePercent returns some milliseconds as a share of the active time.
func ActivePercent(f *evidence.WatchFacts, ms int64) int { return percent(ms, f.ActiveMS) }

// UnseenPercent returns the share of all time that no look explained.
func UnseenPercent(f *evidence.WatchFacts) int {
	return percent(f.UnseenMS, f.ActiveMS+f.RestMS+f.UnseenMS)
}

func percent(part, whole int64) int { return int((200*part/max(whole, 1) + 1) / 2) }

// Unanswered returns one of the waits for an answer that end at each process, the oldest first.
func Unanswered(waiting []evidence.Waiting) (oldest []evidence.Waiting) {
	seen := map[int]bool{}
	for _, w := range waiting {
		if w.Answer && !seen[w.EndsAt] {
			seen[w.EndsAt], oldest = true, append(oldest, w)
		}
	}
	return oldest
}
