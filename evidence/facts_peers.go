package evidence

// PeersFacts are the facts of the surface process.peers: the connections that join a verdict to other hosts.
type PeersFacts struct {
	// Asked is the connection by which the process was found, if the verdict starts from it.
	Asked *Connection `json:"asked,omitzero"`
	// Awaited is the connection at which the chain leaves the host.
	Awaited *Connection `json:"awaited,omitzero"`
	// Pending lists the connections from other hosts on which the next move is this process's.
	Pending []Connection `json:"pending,omitempty"`
}

// Connection is one end of a TCP or UDP connection. A listener has no Remote.
type Connection struct {
	PID      int    `json:"pid"`
	Protocol string `json:"protocol"`
	Local    string `json:"local"`
	Remote   string `json:"remote,omitzero"`
	// Where NAT on this host changes an address, these are what it is outside.
	TranslatedLocal  string `json:"translated_local,omitzero"`
	TranslatedRemote string `json:"translated_remote,omitzero"`
	State            string `json:"state,omitzero"`
	Accepted         bool   `json:"accepted,omitzero"` // it is the server's end
	// Sent counts the bytes that the other end has acknowledged.
	Sent     uint64 `json:"bytes_sent,string"`
	Received uint64 `json:"bytes_received,string"`
}

// ChainFacts are the facts of the surface host.chain: a wait that was followed from host to host.
type ChainFacts struct {
	Hops []Hop `json:"hops"`
}

// Hop is the part of a chain that lies on one host. Its PIDs are that host's.
type Hop struct {
	Host    string `json:"host"`
	Daemon  string `json:"daemon,omitzero"` // that was asked, unless the command collected it
	Bundle  string `json:"bundle"`          // the ID of the bundle that the host sealed
	PID     int    `json:"pid"`
	Summary string `json:"summary"`
	Chain   []Wait `json:"chain"`
	// Processes are those that the chain names.
	Processes  []Process   `json:"processes"`
	Containers []Container `json:"containers,omitempty"` // of those processes
	Culprits   []Holder    `json:"culprits"`
	Awaited    *Connection `json:"awaited,omitzero"`
}
