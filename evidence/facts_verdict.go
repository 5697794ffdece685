package evidence

// VerdictFacts are the facts of the surface process.verdict: how the diagnosis came about.
type VerdictFacts struct {
	// Outcome is "at rest", "moving", "cannot tell", "waiting", "stuck" or "deadlocked".
	Outcome string `json:"outcome"`
	// Fault says why the subject is stuck, in a few fixed words.
	Fault string `json:"fault,omitzero"`
	// Looks counts the times that the processes were read.
	Looks int `json:"looks"`
	// Waits begins with those behind the verdict. WaitCount counts them all.
	Waits     []JudgedWait `json:"waits"`
	WaitCount int          `json:"wait_count"`
}

// JudgedWait is one wait, as the judge saw it.
type JudgedWait struct {
	Waiter Waiter `json:"waiter"`
	// Rule names the rule that gave the wait.
	Rule     string `json:"rule"`
	Wants    string `json:"wants"`
	Resource string `json:"resource"`
	// Wakers says what could end it.
	Wakers string `json:"wakers"`
	Moved  bool   `json:"moved"`
	// StillMS is how long nothing is known to have moved, and Compared says which stamps and counters show that.
	StillMS  int64  `json:"still_ms"`
	Compared string `json:"compared"`
}
