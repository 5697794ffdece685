package trigger

import (
	"slices"
	"time"
)

const (
	maxHistory = 64
	maxPIDs    = 16
)

// Outcome is what came of a rule's run.
type Outcome string

// The outcomes.
const (
	Pending    Outcome = "pending"    // matched, and waits for "for"
	Captured   Outcome = "captured"   // one process was collected
	Summarised Outcome = "summarised" // a host bundle stands for processes over the rate cap
	Discarded  Outcome = "discarded"  // collected, and "keep" said no
	Suppressed Outcome = "suppressed"
	Failed     Outcome = "failed"
	Disabled   Outcome = "disabled"
)

// Outcomes lists them all.
func Outcomes() []Outcome {
	return []Outcome{Pending, Captured, Summarised, Discarded, Suppressed, Failed, Disabled}
}

// Why a match was suppressed.
const (
	reasonUnchanged = "unchanged"
	reasonCooldown  = "cooldown"
	reasonRateCap   = "rate_cap"
	reasonEpisode   = "episode"
	reasonExited    = "exited"
)

// Run is one record of a rule's history.
type Run struct {
	At time.Time `json:"at"`
	// A record without a bundle stands for Count runs with the same outcome and reason, up to LastAt.
	LastAt  time.Time `json:"last_at"`
	Count   int       `json:"count"`
	Outcome Outcome   `json:"outcome"`
	Reason  string    `json:"reason,omitzero"`
	// Processes counts those concerned in the latest of these runs, and PIDs names the first of them.
	Processes int    `json:"processes"`
	PIDs      []int  `json:"pids"`
	Bundle    string `json:"bundle,omitzero"`
}

// Status is a rule and its recent runs, oldest first.
type Status struct {
	Name     string `json:"name"`
	States   string `json:"states"`
	When     string `json:"when"`
	Keep     string `json:"keep,omitzero"`
	For      string `json:"for"`
	Cooldown string `json:"cooldown"`
	Enabled  bool   `json:"enabled"`
	// DisabledReason is set once failures have turned the rule off.
	DisabledReason string `json:"disabled_reason,omitzero"`
	// Problem says why the rule may be missing hangs now.
	Problem string `json:"problem,omitzero"`
	Runs    []Run  `json:"runs"`
	// Totals counts the runs of each outcome since the daemon started.
	Totals map[Outcome]uint64 `json:"totals"`
}

// history is the bounded record of one rule.
type history struct {
	runs   []Run
	totals map[Outcome]uint64
}

// add reports whether the run made a new record. A hang that lasts is suppressed at every scan, and
// would soon push out the capture that explains it, so repeats since the last bundle are folded.
func (h *history) add(run Run) bool {
	h.totals[run.Outcome]++
	run.LastAt, run.Count = run.At, 1
	run.Processes, run.PIDs = len(run.PIDs), slices.Clone(run.PIDs[:min(len(run.PIDs), maxPIDs)])
	for i := len(h.runs) - 1; i >= 0 && run.Bundle == "" && h.runs[i].Bundle == ""; i-- {
		if old := &h.runs[i]; old.Outcome == run.Outcome && old.Reason == run.Reason {
			run.At, run.Count = old.At, old.Count+1
			*old = run
			return false
		}
	}
	if len(h.runs) == maxHistory {
		h.runs = slices.Delete(h.runs, 0, 1)
	}
	h.runs = append(h.runs, run)
	return true
}
