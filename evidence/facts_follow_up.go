package evidence

import "time"

// FollowUpFacts are the facts of the surface follow_up.causes: what became of the causes that earlier bundles saw.
type FollowUpFacts struct {
	Follows string `json:"follows"` // the digest of the earlier bundle
	// Gone says that the process, or every process of the selection, is no longer there.
	Gone bool `json:"gone,omitzero"`
	// OtherSubject says that what was collected has another identity, as a host has after a reboot.
	OtherSubject bool          `json:"other_subject,omitzero"`
	Causes       []CauseChange `json:"causes"`
}

// Cleared reports whether there were causes, and all of them have cleared.
func (f FollowUpFacts) Cleared() bool {
	for _, c := range f.Causes {
		if c.Change != ChangeCleared {
			return false
		}
	}
	return len(f.Causes) > 0
}

// CauseChange is what became of a root cause.
type CauseChange struct {
	ID      string   `json:"id"`
	Change  Change   `json:"change"`
	Kind    WaitKind `json:"kind"`
	Summary string   `json:"summary"`
	// Detail says what stands in its place, or why it is not known to have cleared.
	Detail string `json:"detail,omitzero"`
}

// ControlFacts are the facts of the surface follow_up.control: the causes as the same readers saw them earlier.
type ControlFacts struct {
	Seen []SeenCause `json:"seen"`
}

// SeenCause is a root cause, and the bundle that saw it.
type SeenCause struct {
	Cause  Cause     `json:"cause"`
	Bundle string    `json:"bundle"` // its digest
	At     time.Time `json:"at"`
	// NewestTicks is when the youngest of the processes started. One that starts later may have taken a waiter's place.
	NewestTicks uint64 `json:"newest_ticks"`
	// Switches counts the context switches of the first waiting thread, if that is known.
	Switches uint64 `json:"switches,omitzero"`
}
