package evidence

// AgesFacts are the facts of the surface thread.ages.
type AgesFacts struct {
	Threads []ThreadAge `json:"threads"`
}

// ThreadAge is a lower bound on how long a thread had not run. Its wait may have begun earlier.
type ThreadAge struct {
	TID      int   `json:"tid"`
	NotRunMS int64 `json:"not_run_ms"`
}
