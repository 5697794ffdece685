package evidence

// CallsFacts are the facts of the surface process.calls: the system calls of a process while it was watched.
type CallsFacts struct {
	WatchedMS int64  `json:"watched_ms"`
	Watches   int    `json:"watches"`
	Calls     int64  `json:"calls"`
	Failed    int64  `json:"failed"`      // of those
	Lost      uint64 `json:"lost,string"` // calls that there was no room to record
	// Failing holds calls that failed: those on locks and addresses, and then the commonest others.
	Failing []FailingCall `json:"failing,omitempty"`
}

// FailingCall is the calls of one thread that had the same name, object and error.
type FailingCall struct {
	TID     int    `json:"tid,omitzero"`
	Child   string `json:"child,omitzero"` // the name of the descendant that made them, if one did
	Call    string `json:"call"`
	Error   string `json:"error"` // such as "ENOENT"
	FD      *int   `json:"fd,omitzero"`
	Path    string `json:"path,omitzero"`
	Address string `json:"address,omitzero"`
	Count   int    `json:"count"`
	// Inode is that of the file which was to be locked, or which exists already.
	Inode uint64 `json:"inode,string,omitzero"`
}
