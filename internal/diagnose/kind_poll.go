package diagnose

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxWatched is the size past which a set of descriptors is taken for a server's, and not followed.
const maxWatched = 256

const (
	eventIn, eventOut = 0x1, 0x4 // the same for poll and epoll
	edgeTriggered     = 1 << 31
)

// watched returns the descriptors of a poll, select or epoll call, and whether the call has a timeout.
func (v view) watched() (watches []observe.Watch, timed, isCall bool) {
	args := v.t.Call.Args
	switch {
	case v.calls("epoll_wait", "epoll_pwait"):
		d, _ := v.file()
		return d.Watches, int32(args[3]) >= 0, true
	case v.calls("epoll_pwait2"):
		d, _ := v.file()
		return d.Watches, args[3] != 0, true
	case v.calls("poll"), v.calls("restart_syscall") && v.in("do_restart_poll"): // the registers are those of the first call
		return v.pollSet(), int32(args[2]) >= 0, true
	case v.calls("ppoll", "ppoll_time64"):
		return v.pollSet(), args[2] != 0, true
	case v.calls("select", "_newselect", "pselect6", "pselect6_time64"):
		return slices.Concat(v.selectSet(args[1], eventIn), v.selectSet(args[2], eventOut)), args[4] != 0, true
	}
	return nil, false, false
}

func (v view) pollSet() []observe.Watch {
	count := uint32(v.t.Call.Args[1])
	if count == 0 || count > maxWatched {
		return nil
	}
	return v.peek(observe.ShapePollSet, v.t.Call.Args[0], int(count)).Watches
}

func (v view) selectSet(addr uint64, events uint32) (watches []observe.Watch) {
	const maxSelect = 1 << 16
	count := int(min(uint32(v.t.Call.Args[0]), maxSelect))
	if addr == 0 || count == 0 {
		return nil
	}
	for _, watch := range v.peek(observe.ShapeFDSet, addr, count).Watches {
		watches = append(watches, observe.Watch{FD: watch.FD, Events: events})
	}
	return watches
}

// multiplexed classifies poll, select and epoll by what they watch. A set with a listener is a server's.
// One that also has timers or wake-up descriptors is an event loop, which watches much that it does
// not wait for.
func multiplexed(v view) *wait {
	watches, timed, isCall := v.watched()
	if !isCall {
		return nil
	}
	for _, watch := range watches[:min(len(watches), maxWatched)] { // a library's epoll set inside the program's
		if d, _ := v.descriptor(watch.FD); len(d.Watches) > 0 {
			watches = slices.Concat(watches, d.Watches[:min(len(d.Watches), maxWatched)])
		}
		if len(watches) > maxWatched {
			break
		}
	}
	quiet := &wait{kind: evidence.KindIdle, action: v.action(), open: timed, housekeeping: len(watches) > 0}
	if quiet.serving = len(watches) > maxWatched || v.calls("poll", "ppoll", "ppoll_time64") && uint32(v.t.Call.Args[1]) > maxWatched; quiet.serving {
		return quiet
	}
	// Nothing is searched for until it is known that no socket here is a listener.
	unsure := false
	for _, watch := range watches {
		if d, _ := v.descriptor(watch.FD); d.IsSocket() {
			s, pending := v.socketInfo(d.Inode)
			if unsure = unsure || pending; s.Listening {
				quiet.serving, quiet.resource = true, s.Local
			}
		}
	}
	if quiet.serving || unsure {
		return quiet
	}
	var parts []*wait
	for _, watch := range watches {
		switch part := v.watchWait(watch); {
		case part == nil:
		case part.serving:
			return part
		default:
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 {
		return quiet
	}
	loop := len(parts) < len(watches)
	for _, part := range parts {
		if loop && part.rank == rankPassive && !part.expected {
			part.rank = rankBackground
		}
	}
	w := merge(parts)
	w.open = w.open || timed || loop
	w.housekeeping, w.evidence = loop, append(w.evidence, observe.WaitMemory)
	return w
}

// watchWait returns the wait for one descriptor of a set, or nil if no other process is behind it.
func (v view) watchWait(watch observe.Watch) (w *wait) {
	d, _ := v.descriptor(watch.FD)
	// With edge triggering a runtime registers every descriptor for both events, once and for all.
	level := watch.Events&edgeTriggered == 0
	reading, writing := watch.Events&eventIn != 0, watch.Events&eventOut != 0
	switch {
	case d.PIDFD > 0:
		w = childWait(v.action())
		w.expected, w.evidence = true, []string{observe.FDs}
		v.addPID(w, d.PIDFD)
	case d.IsSocket():
		s, _ := v.socketInfo(d.Inode)
		writing = writing && (level || s.TCP.ZeroWindow || s.State == "syn_sent")
		if s.Protocol == "" || !reading && !writing || v.has(s.Peer, observe.Descriptor.IsSocket) {
			return nil
		}
		w = v.socketWait(d, s, writing)
		// A program that polls is in the middle of an exchange. An epoll set also keeps connections for later.
		w.asks = s.AwaitsAnswer()
		w.expected = w.asks || s.Protocol == "tcp" && !strings.HasPrefix(v.t.Call.Name, "epoll")
		level = level || w.expected
		w.expected = w.expected || s.Protocol == "unix" && s.Local+s.Remote == "" && v.heldByChild(w) // libuv's pipes are socket pairs
	case d.IsPipe() || d.IsPath() && !strings.HasPrefix(d.Target, "/dev/") && v.onDisk(d):
		writing = writing && d.Writable()
		if !reading && !writing || d.IsPipe() && v.has(d.Inode, otherEnd(d, writing)) {
			return nil
		}
		if w = v.pipeWait(d, writing); w.serving {
			return w
		}
		w.expected = v.heldByChild(w)
	default:
		return nil
	}
	if !level && (!d.IsSocket() || !writing) {
		w.rank, w.open = rankBackground, true
	}
	return w
}

func (v view) heldByChild(w *wait) bool {
	return slices.ContainsFunc(w.holders, func(h holder) bool {
		p := v.world.Process(h.pid)
		return p != nil && p.PPID == v.p.PID
	})
}

// onDisk reports whether a descriptor is on an ordinary filesystem. A regular file there is always
// ready, so one that a thread is waiting for is a FIFO.
func (v view) onDisk(d observe.Descriptor) bool {
	mount, known := v.p.MountByID(d.MountID)
	return known && !slices.Contains([]string{"proc", "sysfs", "cgroup", "cgroup2", "devtmpfs", "devpts", "tracefs", "debugfs", "mqueue"}, mount.Type)
}

// merge joins the waits of one set under the one that matters most. Any holder of those can end it.
func merge(parts []*wait) *wait {
	w := slices.MaxFunc(parts, func(x, y *wait) int { return int(x.rank - y.rank) })
	for _, part := range parts {
		w.pending, w.searches, w.client = w.pending || part.pending, w.searches || part.searches, w.client && part.client
		if part == w {
			continue
		}
		if part.rank < w.rank || len(part.holders) == 0 {
			w.open = w.open || len(part.holders) == 0 || slices.ContainsFunc(part.holders, func(h holder) bool { return !w.holds(h.pid) })
			continue
		}
		for _, h := range part.holders {
			if len(w.holders) < maxWidth {
				w.holders = add(w.holders, h)
			} else if !w.holds(h.pid) {
				w.more++
			}
		}
		w.evidence = append(w.evidence, part.evidence...)
	}
	return w
}
