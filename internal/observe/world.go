package observe

// World is everything that one collection has read.
type World struct {
	Subject *Process
	TID     int // set when the subject is one thread
	// Related holds the other processes that were asked for; nil if one could not be pinned.
	Related  map[int]*Process
	Readings Readings // of the host

	Locks     []Lock
	Holdings  []Holding         // the holder search, if it ran
	Sockets   map[uint64]Socket // by inode; one that was looked for in vain has no protocol
	KernelLog LogCensus

	// Leaders gives the process of each TID that was asked for as a PID.
	Leaders map[int]int
	// Gone marks the PIDs that no process had any more when they were asked for.
	Gone map[int]bool

	// Earlier is the world as it was before what the Confirmed processes hold was read anew, to check a
	// suspected cycle or a lock that may be changing hands. Rereads counts how often that was done.
	Earlier   *World
	Confirmed []int
	Rereads   int
}

// Process returns a pinned process whose identity has held so far, or nil.
func (w *World) Process(pid int) *Process {
	p := w.Related[pid]
	if pid == w.Subject.PID {
		p = w.Subject
	}
	if p == nil || p.Raced {
		return nil
	}
	return p
}

// Holding is the descriptors of one process through which it can keep another waiting.
type Holding struct {
	PID         int
	StartTicks  uint64
	Name        string
	Descriptors []Descriptor
}

// Socket is what sock_diag says about a socket and its other end.
type Socket struct {
	Inode         uint64
	Protocol      string // "unix", "tcp" or "udp"
	State         string
	Local, Remote string
	Cookie        uint64
	Listening     bool
	Accepted      bool // the server's end of a connection
	RecvQ, SendQ  uint32

	// Peer is the inode of the other end, if that is on this host. When no one has accepted the
	// connection yet, it is the listener's, and Backlogged is set.
	Peer      uint64
	PeerRecvQ uint32
	PeerSendQ uint32
	// Full says that the other end, on this host, has data to send and this end has closed its window.
	Full       bool
	Backlogged bool
	// FullListeners is set for a Unix socket that is not connected: the listeners whose queue is full,
	// as inodes by name. The kernel does not say which of them it is connecting to.
	FullListeners map[string]uint64

	TCP TCPInfo
}

// TCPInfo is the part of struct tcp_info that tells a stalled connection from a quiet one.
type TCPInfo struct {
	ZeroWindow   bool   `json:"zero_window"`
	Retransmits  uint8  `json:"retransmits"` // of the segment now outstanding
	Backoff      uint8  `json:"backoff"`
	Unacked      uint32 `json:"unacked_segments"`
	TotalRetrans uint32 `json:"total_retransmits"`
	RTTUS        uint32 `json:"rtt_us"`
	Cwnd         uint32 `json:"congestion_window"`
	LastSendMS   uint32 `json:"last_send_ms"`
	LastRecvMS   uint32 `json:"last_receive_ms"`
	BytesAcked   uint64 `json:"bytes_acked,string"`
	BytesRecv    uint64 `json:"bytes_received,string"`
}

// LogCensus counts the signs of trouble in a window of the kernel log.
type LogCensus struct {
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
