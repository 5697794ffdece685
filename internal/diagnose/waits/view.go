package waits

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// view is one thread, with access to the rest of what was read. For a rule on a whole process, t is nil. Each accessor
// returns what has been read, and otherwise asks for it.
type view struct {
	*Survey
	p *Node
	t *observe.Thread
	// call is the thread's system call. One that the kernel has restarted has its first name back.
	call observe.Call
}

func (s *Survey) view(n *Node, t *observe.Thread) view {
	v := view{Survey: s, p: n, t: t}
	if t == nil {
		return v
	}
	// After a stop or a freeze a timed wait goes on in restart_syscall, with the registers of the first call.
	const lowestAddress = 4096
	switch v.call = t.Call; {
	case v.call.Name != "restart_syscall":
	case v.in("futex_wait*", "__futex_wait", "futex_do_wait"):
		v.call.Name = "futex"
	case v.in("do_restart_poll", "do_sys_poll", "poll_schedule_timeout"):
		v.call.Name = "poll"
	case !v.in("*nanosleep*"):
	case v.call.Args[0] < lowestAddress: // a clock's number
		v.call.Name = "clock_nanosleep"
	default:
		v.call.Name = "nanosleep"
	}
	return v
}

// wait starts a wait of the thread.
func (v view) wait(wants Want, resource Resource) *Wait {
	w := &Wait{Of: v.p, Wants: wants, Resource: resource, Call: v.call.Name, FD: -1}
	if frames := v.frames(); len(frames) > 0 {
		w.Frame = frames[0].Function
	}
	w.PageFault = w.Call == "" && v.call.Known && v.in("handle_mm_fault", "do_user_addr_fault", "do_page_fault")
	return w
}

// halted starts a wait whose cause lies in no other process.
func (v view) halted(resource Resource) *Wait {
	w := v.wait(Resume, resource).fromOutside()
	w.Fault = Halted
	return w
}

// ofProcess makes a wait one that is no thread's. Its waiter is the same in each look.
func (v view) ofProcess(w *Wait) *Wait {
	waiter, hash := ActorOf(v.p.Process, 0), fnv.New64a()
	_, _ = fmt.Fprint(hash, w.ID()) // a hash takes whatever it is given
	waiter.Task = hash.Sum64() | 1<<63
	w.Waiters, w.reads = []Actor{waiter}, nil
	return w
}

// frames returns the kernel stack, or without one the little that wchan gives.
func (v view) frames() []evidence.Frame {
	switch {
	case v.t == nil:
	case v.t.KernelStack != nil:
		frames := v.t.KernelStack.Frames
		// Older arm64 kernels start every stack in the scheduler.
		for len(frames) > 1 && known.MatchKernel(frames[0].Function, "__switch_to", "__schedule", "schedule") {
			frames = frames[1:]
		}
		return frames
	case v.t.Wchan != "":
		return []evidence.Frame{{Function: v.t.Wchan, Module: "kernel"}}
	}
	return nil
}

// in reports whether any kernel frame matches.
func (v view) in(patterns ...string) bool {
	return slices.ContainsFunc(v.frames(), func(f evidence.Frame) bool { return known.MatchKernel(f.Function, patterns...) })
}

func (v view) calls(names ...string) bool { return slices.Contains(names, v.call.Name) }

// isMain reports whether the thread is the one that the program began in, or runs the task that it did.
func (v view) isMain() bool {
	return v.t != nil && (v.t.TID == v.p.Main.TID || v.p.Main.TID == 0 && v.t.TID == v.p.PID)
}

// library returns what the thread's user stack says about its wait.
func (v view) library() known.Row {
	if v.t == nil || v.t.UserStack == nil {
		return known.Row{}
	}
	return remember(&v.index.rows, v.t.UserStack, func() known.Row { return known.OfStack(v.t.UserStack.Frames) })
}

func (v view) meaning() known.Meaning { return v.library().Meaning }

// lacks asks for a surface of the process, and reports whether it is still to come.
func (v view) lacks(surface string) bool { return v.lacksOf(v.p.Process, surface) }

func (s *Survey) lacksOf(p *observe.Process, surface string) bool {
	if p.Readings.Find(surface) != nil || s.blind {
		return false
	}
	s.Needs.Read(surface, p.PID)
	return true
}

// hostLacks is lacks for a surface of the host.
func (s *Survey) hostLacks(surface string) bool {
	if s.Look.Readings.Find(surface) != nil || s.blind {
		return false
	}
	s.Needs.Read(surface, 0)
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

// peek returns a value in the memory of the process.
func (v view) peek(shape observe.Shape, addr uint64, count int) observe.Peeked {
	const maxPeeks = 4096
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
	return v.peek(observe.ShapePath, addr, 0).Text
}

func (v view) socketInfo(inode uint64) observe.Socket {
	s, tried := v.p.Sockets[inode]
	if !tried && !v.blind {
		v.Needs.Read(observe.Sockets, v.p.PID)
	}
	return s
}

// sockets returns every socket of the process, in order of inode.
func (v view) sockets() []observe.Socket {
	if v.p.sockets == nil {
		v.p.sockets = []observe.Socket{}
		for inode, opened := range v.p.byInode {
			if slices.ContainsFunc(opened, observe.Descriptor.IsSocket) && v.socketInfo(inode).Protocol != "" {
				v.p.sockets = append(v.p.sockets, v.p.Sockets[inode])
			}
		}
		slices.SortFunc(v.p.sockets, func(x, y observe.Socket) int { return cmp.Compare(x.Inode, y.Inode) })
	}
	return v.p.sockets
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

// Since returns the time at which a thread last ran, erring late.
func (n *Node) Since(t *observe.Thread) (at time.Duration, isKnown bool) {
	if t.Still == 0 {
		return 0, false
	}
	reading := n.Readings.Find(observe.Ages)
	if reading == nil {
		return 0, false
	}
	return reading.At - t.Still, true
}

// SilentSince returns the time at which a TCP connection last carried data, erring early. The error is the same for
// all the sockets of a process.
func (n *Node) SilentSince(s observe.Socket) []time.Duration {
	if reading := n.Readings.Find(observe.Sockets); reading != nil && s.Protocol == "tcp" {
		return []time.Duration{reading.At - reading.Duration - s.Silence()}
	}
	return nil
}

// index keeps the cost of a join apart from the size of the host: ten thousand waits must not each walk every
// descriptor and lock. Each part is built when it is first used.
type index struct {
	rows        map[*evidence.Stack]known.Row
	askedKernel map[stackOf]bool
	leftRuns    map[*Node]*observe.Run
	sessions    map[*Node]bool
	inFullPool  map[*Node]map[*Wait]bool
	responsible map[*Wait][]Actor
	locks       map[uint64][]observe.Lock
	locked      map[string][]observe.Descriptor
}

func remember[Key comparable, Value any](cache *map[Key]Value, key Key, compute func() Value) Value {
	value, found := (*cache)[key]
	if !found {
		if value = compute(); *cache == nil {
			*cache = map[Key]Value{}
		}
		(*cache)[key] = value
	}
	return value
}
