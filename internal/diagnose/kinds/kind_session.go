package kinds

import "github.com/procwitness/procwitness/internal/observe"

// findClients names the client of each holder that is a database session: what it holds, it holds for that client.
func findClients(v view, w *Wait) {
	if w.Situation != TaskLocked {
		return
	}
	for _, h := range w.Holders {
		p := v.World.Process(h.Process.PID)
		if p == nil || p == w.Of {
			continue
		}
		task := v.TaskOn(p, p.PID)
		if task == nil || !task.HasClient {
			continue
		}
		holder := v.view(p, nil)
		d, _ := holder.descriptor(task.Client)
		if !d.IsSocket() {
			continue
		}
		s, _ := holder.socketInfo(d.Inode)
		client := Session{Server: p.PID, Address: s.Remote}
		connection := holder.socketWait(d, s, false)
		if connection.Search == Pending {
			v.Needs.Read(observe.Holders, 0)
		}
		for _, peer := range connection.Holders {
			client.PIDs = append(client.PIDs, peer.Process.PID)
		}
		w.Sessions = append(w.Sessions, client)
	}
}

// Session is a process of a server, and the client that it works for.
type Session struct {
	Server  int
	PIDs    []int // that have the other end of its connection
	Address string
}
