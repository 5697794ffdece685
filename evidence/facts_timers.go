package evidence

// TimersFacts are the facts of the surface process.timers: what can end a wait that has no timeout of its own.
type TimersFacts struct {
	Alarm   bool             `json:"alarm"`           // a timer is armed to send SIGALRM
	Hidden  bool             `json:"hidden,omitzero"` // one may be, and the kernel does not show it
	Sockets []SocketTimeouts `json:"sockets,omitempty"`
}

// SocketTimeouts say whether SO_RCVTIMEO and SO_SNDTIMEO are set on a descriptor.
type SocketTimeouts struct {
	FD      int  `json:"fd"`
	Receive bool `json:"receive"`
	Send    bool `json:"send"`
}
