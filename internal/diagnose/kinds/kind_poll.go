package kinds

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxWatched is the size past which a set of descriptors is taken for a server's, and is not gone through.
const maxWatched = 256

const (
	eventIn, eventOut = 0x1, 0x4 // the same for poll and epoll
	edgeTriggered     = 1 << 31
)

// The situations of a set of descriptors.
const (
	ServesMany   Situation = "serves_many"
	AwaitsEvents Situation = "awaits_events" // from the kernel or a device
	UnreadSet    Situation = "unread_set"
)

// pollCall is a call of poll, select or epoll.
type pollCall struct {
	watches      []observe.Watch
	timed, large bool
	unread       bool // the set could not be read, or is still to come
}

func (v view) pollCall() (c pollCall, isCall bool) {
	args := v.call.Args
	switch {
	case v.calls("epoll_wait", "epoll_pwait", "epoll_pwait2"):
		d, known := v.file()
		c.watches, c.unread, c.timed = d.Watches, !known, int32(args[3]) >= 0
		if v.calls("epoll_pwait2") {
			c.timed = args[3] != 0
		}
	case v.calls("poll", "ppoll", "ppoll_time64"):
		if c.timed = args[2] != 0; v.calls("poll") {
			c.timed = int32(args[2]) >= 0
		}
		if c.large = uint32(args[1]) > maxWatched; !c.large {
			v.addSet(&c, observe.ShapePollSet, args[0], int(uint32(args[1])), 0)
		}
	case v.calls("select", "_newselect", "pselect6", "pselect6_time64"):
		const maxSelect = 1 << 16
		count := int(min(uint32(args[0]), maxSelect))
		c.timed = args[4] != 0
		v.addSet(&c, observe.ShapeFDSet, args[1], count, eventIn)
		v.addSet(&c, observe.ShapeFDSet, args[2], count, eventOut)
	default:
		return c, false
	}
	for _, watch := range c.watches[:min(len(c.watches), maxWatched)] { // a library's epoll set inside the program's
		if d, _ := v.descriptor(watch.FD); len(d.Watches) > 0 && len(c.watches) <= maxWatched {
			c.watches = slices.Concat(c.watches, d.Watches)
		}
	}
	c.large = c.large || len(c.watches) > maxWatched
	return c, true
}

func (v view) addSet(c *pollCall, shape observe.Shape, addr uint64, count int, events uint32) {
	if addr == 0 || count == 0 {
		return
	}
	set := v.peek(shape, addr, count)
	for _, watch := range set.Watches {
		c.watches = append(c.watches, observe.Watch{FD: watch.FD, Events: watch.Events | events})
	}
	c.unread = c.unread || !set.Known
}

// multiplexed classifies poll, select and epoll by what they watch. A set with a listener is a server's.
// One that also has timers or wake-up descriptors is an event loop, which watches much that it does
// not wait for.
func multiplexed(v view) *Wait {
	c, isCall := v.pollCall()
	switch {
	case !isCall:
		return nil
	case v.calls("ppoll") && v.call.Args[1] == 0 && !c.timed: // pause, where the kernel has no such call
		return v.wait(evidence.KindIdle, AwaitsSignal, graph.Sleeps)
	case c.unread:
		return v.wait(evidence.KindUnclassified, UnreadSet, graph.Unsure).timed(c.timed)
	case c.large:
		w := v.wait(evidence.KindIdle, ServesMany, graph.Serves).timed(c.timed)
		w.Role = EventLoop
		return w
	}
	w := v.serverLoop(c)
	if w == nil {
		w = v.clientLoop(c)
	}
	w.attends = nil
	for _, watch := range c.watches {
		if d, _ := v.descriptor(watch.FD); watch.Events&eventIn != 0 && d.Inode != 0 {
			w.attends = append(w.attends, d.Inode)
		}
	}
	return w.timed(c.timed).cite(observe.WaitMemory)
}

// serverLoop returns the wait of a set that has a listener. Nothing is searched for until it is known to have none.
func (v view) serverLoop(c pollCall) (w *Wait) {
	for _, watch := range c.watches {
		d, _ := v.descriptor(watch.FD)
		if !d.IsSocket() || watch.Events&eventIn == 0 {
			continue
		}
		if s, pending := v.socketInfo(d.Inode); isService(s) || pending {
			w = v.listens(d, s)
			w.Role, w.Agency = EventLoop, graph.Housekeeping
			return w
		}
	}
	return nil
}

// others is what a set watches that no other process is behind.
type others struct{ wakers, signals, timers, events int }

func (v view) clientLoop(c pollCall) *Wait {
	var (
		parts []*Wait
		rest  others
	)
	for _, watch := range c.watches {
		d, _ := v.descriptor(watch.FD)
		switch part := v.watchWait(d, watch); {
		case part == nil:
			v.sort(d, watch, &rest)
		case part.Posture == graph.Serves:
			return part
		default:
			parts = append(parts, part)
		}
	}
	timed := c.timed || rest.timers > 0
	if len(parts) == 0 {
		return v.emptyLoop(rest, timed)
	}
	loop := rest != others{}
	for _, part := range parts {
		// A program that polls is in the middle of an exchange. An epoll set also keeps connections for later.
		exchanges := part.Name == "tcp" && !strings.HasPrefix(v.call.Name, "epoll") || part.Kind == evidence.KindTerminal && len(parts) == 1
		if loop && part.Posture == graph.Listens && !exchanges {
			part.Posture = graph.Watches
		}
	}
	w := merge(parts).timed(timed)
	if rest.events > 0 {
		w.Escape = max(w.Escape, graph.ByEvent)
	}
	if loop && w.Role == NoRole {
		w.Role = EventLoop
	}
	if loop && w.Posture == graph.Watches {
		w.Agency = graph.Housekeeping
	}
	return w
}

// sort counts a descriptor that leads to no other process.
func (v view) sort(d observe.Descriptor, watch observe.Watch, rest *others) {
	switch {
	case watch.Events&(eventIn|eventOut) == 0 && d.IsPipe(), len(d.Watches) > 0: // watched for errors, or a set in the set
	case d.Target == "anon_inode:[timerfd]":
		rest.timers++
	case d.Target == "anon_inode:[signalfd]":
		rest.signals++
	case matchesAny(d.Target, "anon_inode:[eventfd]", "anon_inode:[eventpoll]", "anon_inode:[io_uring]"), d.IsPipe(), d.Target == "":
		rest.wakers++
	case d.IsSocket() && v.p.Sockets[d.Inode].Protocol != "": // both ends are its own
		rest.wakers++
	case watch.Events&^(eventOut|edgeTriggered) != 0 && (!d.IsPath() || !v.onDisk(d)):
		rest.events++
	}
}

// emptyLoop is the wait of a set that no other process is behind.
func (v view) emptyLoop(rest others, timed bool) *Wait {
	switch {
	case rest.events > 0:
		w := v.wait(evidence.KindIdle, AwaitsEvents, graph.Serves)
		w.Role = EventLoop
		return w
	case timed && (rest == others{} || v.isFirst()):
		return v.asleep()
	case !timed && (rest == others{} || rest.signals > 0) && v.isFirst():
		return v.wait(evidence.KindIdle, AwaitsSignal, graph.Sleeps)
	}
	w := v.wait(evidence.KindIdle, AwaitsWakeUp, graph.Rests)
	if w.Agency = agencyOf(timed, true); !timed && rest.signals > 0 {
		w.Agency = graph.Housekeeping
	}
	return v.inRuntime(w)
}

// watchWait returns the wait for one descriptor of a set, or nil if no other process is behind it.
func (v view) watchWait(d observe.Descriptor, watch observe.Watch) (w *Wait) {
	// With edge triggering a runtime registers every descriptor for both events, once and for all.
	level := watch.Events&edgeTriggered == 0
	reading, writing := watch.Events&eventIn != 0, watch.Events&eventOut != 0
	switch {
	case !reading && !writing:
		return nil
	case d.PIDFD > 0:
		w = v.childWait().cite(observe.FDs)
		v.addPID(w, d.PIDFD)
		return w
	case d.IsSocket():
		s, _ := v.socketInfo(d.Inode)
		writing = writing && (level || s.TCP.ZeroWindow || s.State == "syn_sent")
		switch {
		case s.Protocol == "" || !reading && !writing || s.Peer != 0 && v.has(s.Peer, observe.Descriptor.IsSocket):
			return nil
		case s.Listening:
			return v.listens(d, s)
		}
		w = v.socketWait(d, s, writing)
		// A connection that is kept for later looks like one on which a request is under way.
		if w.Posture == graph.Awaits && s.Remote != "" && strings.HasPrefix(v.call.Name, "epoll") {
			w.Posture = graph.Listens
		}
		return w
	case d.IsTerminal() || d.IsTerminalMaster():
		return v.terminalWait(d, writing && level)
	case d.IsPipe() || d.IsPath() && !strings.HasPrefix(d.Target, "/dev/") && v.onDisk(d):
		writing = writing && d.Writable()
		if !reading && !writing || d.IsPipe() && v.has(d.Inode, otherEnd(d, writing)) {
			return nil
		}
		if w = v.pipeWait(d, writing); !level && writing { // it is registered for room whether it needs any or not
			w.Posture, w.Escape = graph.Watches, graph.ByEvent
		}
		return w
	}
	return nil
}

// onDisk reports whether a descriptor is on an ordinary filesystem. A regular file there is always
// ready, so one that a thread is waiting for is a FIFO.
func (v view) onDisk(d observe.Descriptor) bool {
	mount, known := v.p.MountByID(d.MountID)
	return known && !slices.Contains([]string{"proc", "sysfs", "cgroup", "cgroup2", "devtmpfs", "devpts", "tracefs", "debugfs", "mqueue"}, mount.Type)
}

// merge joins the waits of one set under the one that matters most. Any holder of those can end it.
func merge(parts []*Wait) *Wait {
	w := slices.MaxFunc(parts, func(x, y *Wait) int { return cmp.Compare(x.Posture, y.Posture) })
	for _, part := range parts {
		if part == w {
			continue
		}
		if w.cite(part.Surfaces...).pending(part.Search == Pending); part.Role != Client && w.Role == Client {
			w.Role = NoRole
		}
		if part.Posture < w.Posture || len(part.Holders) == 0 {
			if len(part.Holders) == 0 || slices.ContainsFunc(part.Holders, func(h graph.Holder) bool { return !w.HeldBy(h.Process.PID) }) {
				w.Escape = max(w.Escape, graph.ByEvent)
			}
			continue
		}
		for _, h := range part.Holders {
			if len(w.Holders) < MaxWidth {
				w.Holders = add(w.Holders, h)
			} else if !w.HeldBy(h.Process.PID) {
				w.Missing++
			}
		}
	}
	return w
}
