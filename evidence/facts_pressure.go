package evidence

// PressureFacts are the facts of the surface host.pressure.
type PressureFacts struct {
	Stalls []Stall `json:"stalls"`
}

// Stall is a line of a pressure file: the share of time, in percent, in which some or all tasks
// waited for a resource.
type Stall struct {
	Resource string  `json:"resource"`
	Scope    string  `json:"scope"` // "some" or "full"
	Avg10    float64 `json:"avg10"`
	Avg60    float64 `json:"avg60"`
	Avg300   float64 `json:"avg300"`
	TotalUS  uint64  `json:"total_us,string"`
}

// CgroupFacts are the facts of the surface cgroup.counters.
type CgroupFacts struct {
	Cgroup       string `json:"cgroup"`
	FrozenBy     string `json:"frozen_by,omitzero"`
	MemoryHighBy string `json:"over_memory_high,omitzero"`
	Files        int    `json:"files"`
	// Stalls is the pressure in the process's own cgroup, unless that is the root.
	Stalls []Stall `json:"stalls,omitempty"`
}
