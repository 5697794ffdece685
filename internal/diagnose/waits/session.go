package waits

import (
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// IsSession reports whether a process was started for one client, as sshd and inetd start them. It has no listener, and
// waits on no Unix socket through which it could be handed more clients. And it is not older than its client.
func (s *Survey) IsSession(n *Node) bool {
	return remember(&s.index.sessions, n, func() bool {
		var clients []observe.Socket
		for _, socket := range n.Sockets {
			switch {
			case socket.Listening && !socket.Datagram:
				return false
			case socket.Accepted && socket.Local+socket.Remote != "":
				clients = append(clients, socket)
			case socket.Protocol == "unix" && n.ReaderOf(socket.Inode) != nil && s.isOpenIn(n.PPID, socket.Peer):
				return false
			}
		}
		if len(clients) != 1 {
			return false
		}
		peers := s.Look.Holdings.Of(observe.FileKey{Inode: clients[0].Peer})
		return len(peers) == 0 || slices.ContainsFunc(peers, func(o observe.Opening) bool { return o.By.StartTicks <= n.StartTicks })
	})
}

func (s *Survey) isOpenIn(pid int, socket uint64) bool {
	return slices.ContainsFunc(s.Look.Holdings.Of(observe.FileKey{Inode: socket}), func(o observe.Opening) bool { return o.By.PID == pid })
}
