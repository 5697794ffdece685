package evidence

// Hold is how one holder stood towards one wait of a cause. A follow-up compares it with the holder as it is then.
type Hold struct {
	Wait   int    `json:"wait"`            // index into the cause's Chain
	Holder Holder `json:"holder,omitzero"` // left out if the wait names none
	// Switches counts the context switches of the holder's thread, or of all its threads. It is 0 if they were not read.
	Switches uint64 `json:"switches,string,omitzero"`
	// Inode is that of the file or the pipe, and Ranges are the bytes of it that the holder had locked in the waiter's way.
	Inode  uint64      `json:"inode,string,omitzero"`
	Ranges []ByteRange `json:"ranges,omitempty"`
	// Tasks are the IDs of the tasks that had a runtime's lock.
	Tasks []string `json:"tasks,omitempty"`
	// Untimed says that the wait had no timeout, so that a waiter which has gone on has had the lock.
	Untimed bool `json:"untimed,omitzero"`
}

// ByteRange is a part of a file. Both ends are inclusive.
type ByteRange struct {
	Start int64 `json:"start,string"`
	End   int64 `json:"end,string"`
}
