package evidence

import "time"

// Episode is one root cause over time, as a daemon saw it. Its text is escaped like that of a Process, and came from targets.
type Episode struct {
	ID     string `json:"id"`
	Host   string `json:"host"`
	BootID string `json:"boot_id"`
	// Cause is the ID of the Cause. It comes back in a later episode if the same thing hangs again.
	Cause   string   `json:"cause"`
	Kind    WaitKind `json:"kind"`
	Summary string   `json:"summary"`
	Cycle   bool     `json:"cycle"`
	// It began no later than BeganAt, and lasted at least until LastSeenAt.
	BeganAt    time.Time `json:"began_at"`
	LastSeenAt time.Time `json:"last_seen_at"`
	Open       bool      `json:"open"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	End        Ending    `json:"end,omitzero"`
	// Brief says that it has not lasted long enough to page anyone.
	Brief bool `json:"brief,omitzero"`
	// Count is how often the stall has come, if more than once. The times above are then those of the latest.
	Count        int       `json:"count,omitzero"`
	FirstBeganAt time.Time `json:"first_began_at,omitzero"`
	LongestMS    int64     `json:"longest_ms,omitzero"` // of the earlier ones
	// Killed are the waiters that a signal has ended. Any others that are gone were released, or gave up.
	Killed []Party `json:"killed,omitempty"`
	// Waiters and Culprits are those of any moment of it. WaiterCount is the most that waited at once.
	Waiters     []Party `json:"waiters"`
	WaiterCount int     `json:"waiter_count"`
	Culprits    []Party `json:"culprits"`
	// Bundles holds the IDs of its captures, which retention may since have removed.
	Bundles []string `json:"bundles"`
	// Unsaved marks an episode that the daemon's disk has not taken as it stands here.
	Unsaved bool `json:"unsaved,omitzero"`
}

// Ending says how the end of an episode is known.
type Ending string

// The endings. For the last two, EndedAt is only when the cause was last seen.
const (
	EndingCleared Ending = "cleared" // at EndedAt nobody waited, and its culprit was gone or had let go
	// EndingUnconfirmed says that nobody waited at EndedAt, and that nothing could show whether the culprit had let go.
	EndingUnconfirmed Ending = "unconfirmed"
	EndingUnobserved  Ending = "unobserved" // no daemon watched it end
	EndingReboot      Ending = "reboot"     // it was open when the daemon last ran, before a reboot
)

// Lasted returns how long an episode lasted, or has lasted by now.
func (e *Episode) Lasted(now time.Time) time.Duration {
	if !e.Open {
		now = e.EndedAt
	}
	return max(now.Sub(e.BeganAt), 0)
}
