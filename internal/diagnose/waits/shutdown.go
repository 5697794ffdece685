package waits

import "github.com/procwitness/procwitness/internal/observe"

// shutdown finds a server that takes no new clients, and waits for those that it has to leave. Either its runtime says
// so, or it has closed the listener on which they came. Another listener makes no difference: it may serve only metrics.
func shutdown(v view) []*Wait {
	w := v.lastClients()
	if v.p.Runtime.Stopping && len(v.children()) > 0 {
		w = v.childWait(Children{}, 0)
	}
	if w == nil {
		return nil
	}
	w.Draining = true
	return v.ofProcess(w).one()
}

// lastClients returns the wait for the connections whose listener is closed, or nil. The quietest stands for them all.
func (v view) lastClients() *Wait {
	var quietest observe.Socket
	count := 0
	for _, s := range v.sockets() {
		if s.ListenerClosed && v.p.ReaderOf(s.Inode) != nil && !v.talksToItself(s) {
			if count++; count == 1 || s.Silence() > quietest.Silence() {
				quietest = s
			}
		}
	}
	if count == 0 {
		return nil
	}
	w := v.socketWait(v.p.byInode[quietest.Inode][0], quietest, false)
	w.Wants, w.Resource = Data, Connection{Name: SocketName("", quietest), Socket: quietest, More: count - 1}
	return w
}
