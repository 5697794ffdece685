package waits

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	eventIn, eventOut = 0x1, 0x4 // the same for poll and epoll
	edgeTriggered     = 1 << 31
	maxPolled         = 1 << 16
)

var pollCalls = []string{"epoll_wait", "epoll_pwait", "epoll_pwait2", "poll", "ppoll", "ppoll_time64", "select", "_newselect", "pselect6", "pselect6_time64"}

// pollCall is a call of poll, select or epoll.
type pollCall struct {
	watches []observe.Watch
	timed   bool
	unread  bool // the set could not be read
}

func (v view) pollCall() (c pollCall) {
	switch args := v.call.Args; {
	case strings.HasPrefix(v.call.Name, "epoll"):
		d, isKnown := v.file()
		c.watches, c.unread, c.timed = d.Watches, !isKnown, int32(args[3]) >= 0
		if v.calls("epoll_pwait2") {
			c.timed = args[3] != 0
		}
	case strings.Contains(v.call.Name, "poll"):
		if c.timed = args[2] != 0; v.calls("poll") {
			c.timed = int32(args[2]) >= 0
		}
		v.addSet(&c, observe.ShapePollSet, args[0], uint32(args[1]), 0)
	default:
		c.timed = args[4] != 0
		v.addSet(&c, observe.ShapeFDSet, args[1], uint32(args[0]), eventIn)
		v.addSet(&c, observe.ShapeFDSet, args[2], uint32(args[0]), eventOut)
	}
	for _, watch := range c.watches { // a library's epoll set inside the program's
		if d, _ := v.descriptor(watch.FD); len(d.Watches) > 0 && len(c.watches) < maxPolled {
			c.watches = slices.Concat(c.watches, d.Watches)
		}
	}
	return c
}

func (v view) addSet(c *pollCall, shape observe.Shape, addr uint64, count, events uint32) {
	if addr == 0 || count == 0 {
		return
	}
	want := observe.Peek{Shape: shape, Addr: addr, Count: int(min(count, maxPolled))}
	set := v.peek(want.Shape, want.Addr, want.Count)
	// A loop that wakes often is hard to catch in its call, and is likely to pass the same set each time.
	for s := v.Before; !set.Known && s != nil && s.Look.Process(v.p.PID) != nil; s = s.Before {
		set = s.Look.Process(v.p.PID).Peeks[want]
	}
	for _, watch := range set.Watches {
		c.watches = append(c.watches, observe.Watch{FD: watch.FD, Events: watch.Events | events})
	}
	c.unread = c.unread || !set.Known || count > maxPolled
}

// pollSet is what the descriptors of a set stand for.
type pollSet struct {
	parts    []*Wait // those that another process is behind
	listener *Wait
	reads    []uint64
	// seen has the parts, as one file can be in a set under several numbers.
	seen map[setPart]bool
	// The others are counted.
	wakeUps, signals, timers, events int
	eventsOf                         string // the first descriptor that gives events
}

type setPart struct {
	id     ID
	wants  Want
	inode  uint64
	pidfd  int
	events uint32
}

// poll gives a wait for each thing in a set that another process is behind, and otherwise one for the whole set. A set
// with a listener is a server's, whose requests to others are the concern of the rule upstream.
func poll(v view) []*Wait {
	if !v.calls(pollCalls...) {
		return nil
	}
	c := v.pollCall()
	if c.unread {
		w := v.wait(Unknown, Unread{Set: true}).timed(c.timed)
		w.Wakers.Unknown = true
		return w.one()
	}
	set := pollSet{seen: map[setPart]bool{}}
	for _, watch := range c.watches {
		v.addWatch(&set, watch)
	}
	timed, found := c.timed || set.timers > 0, set.parts
	loop := set.wakeUps+set.signals+set.timers+set.events > 0 || strings.HasPrefix(v.call.Name, "epoll")
	switch {
	case v.p.Runtime.Covers && v.p.Language.Hides == known.HidesThreads && !v.runsProgram():
		found = v.wait(Work, Events{}).as(Housekeeping).one() // it polls for tasks, which have waits of their own
	case set.listener != nil:
		found, loop = set.listener.one(), true
	case set.events > 0 || slices.ContainsFunc(found, (*Wait).IsSource):
		// A set that also has the output of others is an event loop. The rule upstream follows that output.
		relays := slices.ContainsFunc(found, func(w *Wait) bool { return w.Wants == Output })
		found, loop = v.sources(set), loop || relays
		for _, w := range found {
			w.Wakers.Unknown = w.Wakers.Unknown || relays
		}
	case len(found) > 0 && v.p.taskByTID[v.t.TID] != nil && v.p.taskByTID[v.t.TID].Wait.Unasked:
		found = v.consumerSet(found)
	case len(found) == 0:
		found = v.emptySet(set, timed)
	}
	found = foldConnections(found)
	for _, w := range found {
		w.timed(timed).cite(observe.WaitMemory).Loop = loop
		w.Wakers.Signal = v.hearsSignals(set)
		w.Wakers.Siblings = w.Wakers.Siblings || set.wakeUps > 0 && w.Role != Housekeeping
		if w.reads = append(w.reads, set.reads...); loop && w.Wants == Answer && !v.isMain() {
			w.Role = Background
		}
		set.reads = nil
	}
	return found
}

// sources returns the waits of a set through which work comes in. Whatever other input may come is more of the same.
func (v view) sources(set pollSet) []*Wait {
	found := slices.DeleteFunc(set.parts, func(w *Wait) bool { return w.Wants <= Person && w.Wants != End && !w.IsSource() })
	if set.events > 0 {
		found = append(found, v.wait(Work, Events{set.eventsOf}).fromOutside())
	}
	return found
}

func (v view) addWatch(set *pollSet, watch observe.Watch) {
	d, _ := v.descriptor(watch.FD)
	if watch.Events&eventIn != 0 && d.Inode != 0 {
		set.reads = append(set.reads, d.Inode)
	}
	switch w := v.descriptorWait(d, watch); {
	case w != nil:
		part := setPart{w.ID(), w.Wants, d.Inode, d.PIDFD, watch.Events}
		if set.seen[part] {
			return
		}
		set.seen[part] = true
		if _, listens := w.Resource.(Listener); listens && w.Wants == Work && set.listener == nil {
			set.listener = w
		}
		set.parts = append(set.parts, w)
	case watch.Events&(eventIn|eventOut) == 0 && d.IsPipe(), len(d.Watches) > 0: // watched for errors, or a set in the set
	case d.Target == "anon_inode:[timerfd]":
		set.timers++
	case d.Target == "anon_inode:[signalfd]":
		set.signals++
	case known.Match(d.Target, "anon_inode:[eventfd]", "anon_inode:[eventpoll]", "anon_inode:[io_uring]"), d.IsPipe(), d.Target == "",
		d.IsSocket() && v.p.Sockets[d.Inode].Protocol != "": // both ends are its own
		set.wakeUps++
	case watch.Events&^(eventOut|edgeTriggered) != 0 && (!d.IsPath() || !v.onDisk(d)):
		set.events++
		set.eventsOf = cmp.Or(set.eventsOf, d.Target)
	}
}

// hearsSignals reports whether a set has a signalfd, or a pipe to which a handler may write. That is also how an event
// loop learns of a child's exit.
func (v view) hearsSignals(set pollSet) bool {
	return set.signals > 0 || set.wakeUps > 0 && (len(v.p.Current) == 1 || v.p.Language.Callbacks)
}

// consumerSet is the waits of a loop that asks its peers only for work, and hands that to its children if it has any.
func (v view) consumerSet(parts []*Wait) []*Wait {
	for _, w := range parts {
		if c, isConnection := w.Resource.(Connection); isConnection && c.State <= Unanswered {
			w.fromOutside().Wants = Work
		}
	}
	if len(v.children()) == 0 {
		return parts
	}
	return append(slices.DeleteFunc(parts, func(w *Wait) bool { return w.Wants == Output }), v.signalOrChild())
}

// emptySet is the wait of a set that no other process is behind.
func (v view) emptySet(set pollSet, timed bool) []*Wait {
	switch task := v.p.taskByTID[v.t.TID]; {
	case task != nil && known.WaitsForChild(task) && len(v.children()) > 0:
		return v.childWait(Children{}, 0).one()
	case !v.isMain() && set.wakeUps+set.signals > 0, v.p.Main.Task != 0:
		return v.wakeUp(Futex{}, timed).one()
	case v.hearsSignals(set) && len(v.children()) > 0:
		return v.signalOrChild().one()
	case timed:
		return v.asleep()
	case set.wakeUps == 0 || len(v.p.Current) == 1:
		return v.signal().one()
	}
	return v.wakeUp(Futex{}, false).one()
}

// descriptorWait returns the wait for one descriptor of a set, or nil if no other process is behind it.
func (v view) descriptorWait(d observe.Descriptor, watch observe.Watch) *Wait {
	// With edge triggering a runtime registers every descriptor for both events, once and for all.
	level := watch.Events&edgeTriggered == 0
	reading, writing := watch.Events&eventIn != 0, watch.Events&eventOut != 0
	switch {
	case !reading && !writing:
	case d.PIDFD > 0:
		return v.processWait(Children{}, d.PIDFD).cite(observe.FDs)
	case d.IsSocket():
		s := v.socketInfo(d.Inode)
		writing = writing && (level || s.TCP.ZeroWindow || s.State == "syn_sent")
		switch {
		case s.Protocol == "" || !reading && !writing || v.talksToItself(s):
		case s.Listening:
			return v.listens(d, s)
		default:
			return v.socketWait(d, s, writing)
		}
	case d.IsTerminal() || d.IsTerminalMaster():
		return v.terminalWait(d, writing && level)
	case d.IsPipe() || d.IsPath() && !strings.HasPrefix(d.Target, "/dev/") && v.onDisk(d):
		writing = writing && d.Writable() && level
		if (reading && d.Readable() || writing) && (!d.IsPipe() || !v.p.opens(d.Inode, otherEnd(d, writing))) {
			return v.pipeWait(d, writing)
		}
	}
	return nil
}

func (v view) talksToItself(s observe.Socket) bool {
	return s.Peer != 0 && !s.Backlogged && v.p.opens(s.Peer, observe.Descriptor.IsSocket)
}

// onDisk reports whether a descriptor is on an ordinary filesystem. A regular file there is always
// ready, so one that a thread is waiting for is a FIFO.
func (v view) onDisk(d observe.Descriptor) bool {
	mount, known := v.p.MountByID(d.MountID)
	return known && !slices.Contains([]string{"proc", "sysfs", "cgroup", "cgroup2", "devtmpfs", "devpts", "tracefs", "debugfs", "mqueue"}, mount.Type)
}

// foldConnections lets one wait stand for the connections to one peer that are in one state, and one for all the quiet
// clients of a server, so that their number does not matter.
func foldConnections(all []*Wait) []*Wait {
	type groupKey struct {
		remote string
		state  ConnectionState
		wants  Want
		inode  uint64
	}
	const mostApart = 256
	first := map[groupKey]*Wait{}
	return slices.DeleteFunc(all, func(w *Wait) bool {
		c, isConnection := w.Resource.(Connection)
		like := groupKey{c.Socket.Remote, c.State, w.Wants, 0}
		if w.Role == Optional && len(first) < mostApart { // each may be on behalf of another client
			like.inode = c.Socket.Inode
		}
		if c.Socket.Accepted && w.Wants == Work {
			like.remote = "clients"
		}
		kept := first[like]
		if !isConnection || like.remote == "" || kept == nil || w.Wants != Work && !slices.Equal(kept.Wakers.Actors, w.Wakers.Actors) {
			first[like] = w
			return false
		}
		k := kept.Resource.(Connection)
		if k.Socket.Inode == c.Socket.Inode { // under another number
			return true
		}
		k.More++
		kept.Resource, kept.Began = k, append(kept.Began, w.Began...)
		kept.Stamp.Count, kept.Stamp.Age = kept.Stamp.Count+w.Stamp.Count, min(kept.Stamp.Age, w.Stamp.Age)
		kept.Wakers.Outside = kept.Wakers.Outside || w.Wants == Work
		return true
	})
}
