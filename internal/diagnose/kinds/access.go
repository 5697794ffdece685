package kinds

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Each accessor returns what has been read, and otherwise asks for it.

// maxPeeks caps the values that are read from the memory of one process.
const maxPeeks = 4096

// lacks asks for a surface of the process, and reports whether it is still to come.
func (v view) lacks(surface string) bool {
	if v.p.Readings.Find(surface) != nil || v.blind {
		return false
	}
	v.Needs.Read(surface, v.p.PID)
	return true
}

// descriptor returns an open file of the process.
func (v view) descriptor(fd int) (observe.Descriptor, bool) {
	d, read := v.p.Descriptors[fd]
	if !read && !v.blind && fd >= 0 && v.p.Readings.Outcome(observe.FDs).Status == evidence.StatusTruncated {
		v.Needs.ReadID(observe.FDs, v.p.PID, uint64(fd))
	}
	return d, d.Target != ""
}

// file returns the descriptor that the thread's call works on.
func (v view) file() (observe.Descriptor, bool) {
	if fd, ok := v.call.FD(); ok {
		return v.descriptor(fd)
	}
	return observe.Descriptor{}, false
}

// peek returns a value in the memory of the process. pending says that it is still to come.
func (v view) peek(shape observe.Shape, addr uint64, count int) observe.Peeked {
	want := observe.Peek{Shape: shape, Addr: addr, Count: count}
	value, tried := v.p.Peeks[want]
	if !tried && !v.blind && len(v.p.Peeks) < maxPeeks {
		v.Needs.ReadMemory(v.p.PID, want, maxPeeks-len(v.p.Peeks))
	}
	return value
}

// path returns the path that the thread's call works on.
func (v view) path() string {
	addr, ok := v.call.PathAddr()
	if !ok {
		return ""
	}
	value := v.peek(observe.ShapePath, addr, 0)
	return value.Text
}

func (v view) socketInfo(inode uint64) (s observe.Socket, pending bool) {
	s, tried := v.p.Sockets[inode]
	if pending = !tried && !v.blind; pending {
		v.Needs.Read(observe.Sockets, v.p.PID)
	}
	return s, pending
}

// sockets returns every socket of the process, in order of inode.
func (v view) sockets() []observe.Socket {
	if all, known := v.index.sockets[v.p.PID]; known {
		return all
	}
	var all []observe.Socket
	for _, d := range v.p.Descriptors {
		if d.IsSocket() {
			if s, _ := v.socketInfo(d.Inode); s.Protocol != "" {
				all = append(all, s)
			}
		}
	}
	slices.SortFunc(all, func(x, y observe.Socket) int { return cmp.Compare(x.Inode, y.Inode) })
	v.index.sockets[v.p.PID] = slices.CompactFunc(all, func(x, y observe.Socket) bool { return x.Inode == y.Inode })
	return v.index.sockets[v.p.PID]
}

func (v view) children() []observe.Child {
	v.lacks(observe.Children)
	return v.p.Children
}

// hostID translates the ID of a thread from the process's PID namespace. It is 0 if there is none.
func (v view) hostID(id int) int {
	if len(v.p.NSPIDs) <= 1 {
		return id
	}
	host, tried := v.p.HostIDs[id]
	if !tried && !v.blind {
		v.Needs.ReadID(observe.HostIDs, v.p.PID, uint64(id))
	}
	return host
}

// since returns the time at which a thread began to wait, erring late.
func (v view) since(t *observe.Thread) []time.Duration {
	if reading := v.p.Readings.Find(observe.Ages); reading != nil && t.Still > 0 {
		return []time.Duration{reading.At - t.Still}
	}
	return nil
}

// silentSince returns the time at which a TCP connection last carried data, erring early. The error is the same for
// all the sockets of a process.
func (v view) silentSince(s observe.Socket) []time.Duration {
	if reading := v.p.Readings.Find(observe.Sockets); reading != nil && s.Protocol == "tcp" {
		return []time.Duration{reading.At - reading.Duration - s.Silence()}
	}
	return nil
}
