package evidence

// CausesFacts are the facts of the surface host.causes: why the processes of a host or a selection are stuck.
type CausesFacts struct {
	// Causes are ranked by how many wait for each, and then for how long.
	Causes []Cause `json:"causes"`
	// Waiting are processes that wait for an answer, a person or the like, with no fault seen: a long poll and a lost
	// request look alike. Waits for an answer come first, the oldest first, and WaitingCount counts them all.
	Waiting      []Waiting `json:"waiting,omitzero"`
	WaitingCount int       `json:"waiting_count,omitzero"`
	// Unjudged are processes that may be at rest and may be stuck, and UnjudgedCount counts them all.
	Unjudged      []Unjudged `json:"unjudged"`
	UnjudgedCount int        `json:"unjudged_count"`
	// Processes counts those that were looked at, and Suspects those that were read further.
	Processes int `json:"processes"`
	Suspects  int `json:"suspects"`
}

// Cause is one root cause, with everything that waits for it.
type Cause struct {
	// ID is the same each time that the cause is found, within one boot.
	ID      string   `json:"id"`
	Kind    WaitKind `json:"kind"`
	Summary string   `json:"summary"`
	Cycle   bool     `json:"cycle"`
	// Waiters begins with the process that Summary and Chain are about. WaiterCount counts them all.
	Waiters     []Party `json:"waiters"`
	WaiterCount int     `json:"waiter_count"`
	// Waiting counts the threads, tasks and queued clients that wait.
	Waiting  int     `json:"waiting"`
	Culprits []Party `json:"culprits"`
	// ForMS is a lower bound on how long it has lasted.
	ForMS int64  `json:"for_ms"`
	Chain []Wait `json:"chain"`
	// Holds say what the holders in Chain had. A selection and a follow-up give them, as they lack those processes.
	Holds []Hold `json:"holds,omitempty"`
	// Next is the command that goes on from there, if the chain leaves the host.
	Next string `json:"next,omitzero"`
}

// Party is a process that has a part in a cause.
type Party struct {
	PID         int    `json:"pid"`
	StartTicks  uint64 `json:"start_ticks"`
	Name        string `json:"name"`
	Unit        string `json:"unit,omitzero"`
	ContainerID string `json:"container_id,omitzero"`
	// Pod, Container and Image are the Pod, Name and Image of its Container.
	Pod       string `json:"pod,omitzero"`
	Container string `json:"container,omitzero"`
	Image     string `json:"image,omitzero"`
	// Inferred marks a waiter that was not read itself, as it waits exactly as others do that were.
	Inferred bool `json:"inferred,omitzero"`
}

// Waiting is a process whose wait has not moved, and is not seen to be anyone's fault.
type Waiting struct {
	Party
	Kind    WaitKind `json:"kind"`
	Summary string   `json:"summary"`
	// ForMS is a lower bound on how long it has lasted.
	ForMS int64 `json:"for_ms"`
	// Answer says that a request is not answered, rather than that input or a person is waited for. EndsAt is the PID
	// at the end of its chain.
	Answer bool `json:"answer,omitzero"`
	EndsAt int  `json:"ends_at,omitzero"`
}

// Unjudged is a process of which it cannot be told whether it is stuck.
type Unjudged struct {
	Party
	Why string `json:"why"`
}
