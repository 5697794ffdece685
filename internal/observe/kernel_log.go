package observe

// LogCounts counts the signs of trouble in a window of the kernel log.
type LogCounts struct {
	Records int `json:"records"`
	// The window, in the log's own sequence numbers and in microseconds since boot.
	FirstSeq uint64    `json:"first_seq,string"`
	LastSeq  uint64    `json:"last_seq,string"`
	FromUS   uint64    `json:"from_us,string"`
	ToUS     uint64    `json:"to_us,string"`
	Unparsed int       `json:"unparsed"`
	Signs    []LogSign `json:"signs"`
}

// LogSign is the count of one kind of trouble.
type LogSign struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
	// ControlFound says that the parser found the record of this kind that was planted in its input.
	ControlFound bool     `json:"control_found"`
	Latest       []string `json:"-"`
}
