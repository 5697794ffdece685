package evidence

import (
	"strings"
	"time"
)

// WatchSurface is the ID of the surface that has WatchFacts.
const WatchSurface = "host.watch"

// WatchFacts are the facts of the surface host.watch: where the time of some processes went. Times add up over threads
// and tasks, so two threads that wait for a second lose 2000 ms.
type WatchFacts struct {
	// StartedAt is the time of the first sample.
	StartedAt  time.Time `json:"started_at"`
	DurationMS int64     `json:"duration_ms"`
	// Samples counts the times that the state of every thread was read. Looks counts the times that a process's stacks,
	// tasks and peers were read and judged.
	Samples int `json:"samples"`
	Looks   int `json:"looks"`
	// Processes and Threads are the most that were watched at one time.
	Processes int `json:"processes"`
	Threads   int `json:"threads"`
	// Healthy says that no time worth telling of was lost, and that nearly all of it was seen.
	Healthy bool `json:"healthy"`

	// ActiveMS is the time of all rows, listed or not. RestMS went in waits for work, and UnseenMS in places that no
	// look explained.
	ActiveMS int64 `json:"active_ms"`
	RestMS   int64 `json:"rest_ms"`
	UnseenMS int64 `json:"unseen_ms"`
	// Queued is how many clients waited to be accepted or read, and Unanswered how many waited for an answer, on average.
	Queued     int `json:"queued"`
	Unanswered int `json:"unanswered"`

	// Rows begins with the one that lost most. Pauses come last.
	Rows []WatchRow `json:"rows"`
	// Stalls has the longest, in order of time. StallCount counts them all.
	Stalls      []WatchStall `json:"stalls"`
	StallCount  int          `json:"stall_count"`
	StallGroups []StallGroup `json:"stall_groups"`
	// Chains are what rows and stalls waited for. Each begins with the holder or peer, and goes on to whom that waited for.
	Chains [][]WatchStep `json:"chains"`
	// Timeline has the time of each class in steps of StepMS.
	Timeline []map[TimeClass]int64 `json:"timeline"`
	StepMS   int64                 `json:"step_ms"`
}

// TimeClass says how time was spent.
type TimeClass string

// The classes. A later release may have others.
const (
	TimeWait      TimeClass = "wait" // for a lock, a pool or an answer, or asleep while a client waits
	TimeIO        TimeClass = "io"
	TimeCPU       TimeClass = "cpu"
	TimeRunQueue  TimeClass = "run_queue"
	TimeThrottled TimeClass = "throttled"
	TimeGC        TimeClass = "gc"
	TimePause     TimeClass = "pause" // a sleep or a read between other work, for which nobody is seen to wait
	TimeRest      TimeClass = "rest"  // in no row
	TimeUnseen    TimeClass = "unseen"
)

// WatchStep is a thread or a task, and what it was doing. Only PID and Name are set if that was not seen.
type WatchStep struct {
	PID  int    `json:"pid"`
	TID  int    `json:"tid,omitzero"`
	Name string `json:"name"`
	Task string `json:"task,omitzero"`
	// Doing is a few words: "waiting for a mutex".
	Doing string   `json:"doing,omitzero"`
	Kind  WaitKind `json:"kind,omitzero"`
	// Place is the innermost frame of the application's own.
	Place SourceFrame   `json:"place,omitzero"`
	Stack []SourceFrame `json:"stack,omitempty"` // innermost first
	// Candidate marks a holder that the lock does not record, and that is the likeliest of several.
	Candidate bool `json:"candidate,omitzero"`
}

// WatchRow is the time that processes of one name spent in one way at one place. Its step is one of the waiters.
type WatchRow struct {
	WatchStep
	Class TimeClass `json:"class"`
	MS    int64     `json:"ms"`
	// Threads counts those that were there, and BusyPercent is how much of their time was no rest. Tasks have neither.
	Threads     int           `json:"threads,omitzero"`
	BusyPercent int           `json:"busy_percent,omitzero"`
	Holders     []WatchHolder `json:"holders,omitempty"`
	// Stacks has the commonest. What they leave of MS went in others.
	Stacks []WatchStack `json:"stacks,omitempty"`
}

// WatchHolder is a chain, by its index, and the part of a row's looks that found it.
type WatchHolder struct {
	Chain   int `json:"chain"`
	Percent int `json:"percent"`
}

// WatchStack is the time in one stack, whose innermost frame comes first.
type WatchStack struct {
	Frames []SourceFrame `json:"frames"`
	MS     int64         `json:"ms"`
}

// WatchStall is one wait of 100 ms or more, of all those that it ended for together.
type WatchStall struct {
	StartMS  int64 `json:"start_ms"` // from the start of the watch
	LengthMS int64 `json:"length_ms"`
	// Partial says that it began before the watch or outlasted it.
	Partial bool `json:"partial,omitzero"`
	Waiters int  `json:"waiters"`
	Group   int  `json:"group"`
	// Chain is missing if no look found a holder during this stall.
	Chain *int `json:"chain,omitzero"`
}

// StallGroup is the stalls at one place. Its step is one of the waiters.
type StallGroup struct {
	WatchStep
	Count     int   `json:"count"`
	TotalMS   int64 `json:"total_ms"`
	LongestMS int64 `json:"longest_ms"`
	// PeriodMS is set if they recur at even intervals.
	PeriodMS int64 `json:"period_ms,omitzero"`
	// Chain is the commonest.
	Chain *int `json:"chain,omitzero"`
}

// Chain returns a chain by its index, or nothing if there is none such.
func (f *WatchFacts) Chain(index *int) []WatchStep {
	if index == nil || *index < 0 || *index >= len(f.Chains) {
		return nil
	}
	return f.Chains[*index]
}

// What says what a step was doing, and where: "sleeping in compact (store.c:14)". It is empty if that was not seen.
func (s WatchStep) What() string {
	if s.Place.Function == "" {
		return s.Doing
	}
	return strings.TrimSpace(s.Doing + " in " + s.Place.String())
}
