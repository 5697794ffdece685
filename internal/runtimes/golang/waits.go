package golang

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// wait is the kind of a goroutine's wait. Within a reading, equal ones share a pointer.
type wait struct {
	state          observe.TaskState
	what           string
	reason         string // as Go's own dumps have it
	queue          queue
	timed, writing bool
}

// queue says in what kind of line a goroutine stands.
type queue uint8

const (
	noQueue queue = iota
	ofSemaphore
	ofSenders
)

// nearTop is how much of a stack belongs to the runtime's own frames, which point to what it waits on.
const nearTop = 512

// classify says what a goroutine waits for, and notes the object in it.
func (r *reading) classify(g *goroutine, stack []byte) wait {
	parked := g.status == statusWaiting || g.status == statusLeaked
	reason := ""
	if parked && int(g.reason) < len(r.reasons) {
		reason = strings.TrimSuffix(r.reasons[g.reason], " (durable)")
	}
	switch {
	case g.system && !g.trace.own: // a finalizer is the program's
		return wait{state: observe.TaskChore}
	case g.tid != 0:
		return wait{state: observe.TaskInThread}
	case !parked:
		return wait{state: observe.TaskRunnable}
	case len(g.trace.frames) == 0:
		return wait{what: "something that could not be read"}
	}
	var w wait
	switch reason {
	case "IO wait":
		w = r.onDescriptor(g, stack)
	case "sleep":
		w = wait{state: observe.TaskSleeps, what: "a timer", timed: true}
	case "chan receive", "select":
		w = r.onChannels(g, reason == "select")
	case "chan send":
		g.place = r.probe.U64(g.addr + r.layout.waiting)
		g.object = r.probe.U64(g.place + r.layout.channel)
		w = wait{state: observe.TaskAwaitsResult, what: "a receiver on a channel", queue: ofSenders}
	case "chan receive (nil chan)", "chan send (nil chan)":
		w = wait{state: observe.TaskAwaitsResult, what: "a nil channel"}
		// Healthy programs wait for their end with <-ctx.Done(), which is nil for a background context.
		if !g.trace.inRequest && slices.ContainsFunc(g.trace.frames, isPlainReceive) {
			w.state = observe.TaskUnknown
		}
	case "select (no cases)":
		w = wait{state: observe.TaskAwaitsEnd, what: "the end of the program"}
	case "coroutine":
		w = wait{state: observe.TaskAwaitsWork, what: "its turn as an iterator"}
	case "sync.Cond.Wait":
		if w.what = "a sync.Cond"; g.id != mainID && !g.trace.inRequest {
			w.state = observe.TaskAwaitsWork
		}
	case "semacquire", "sync.Mutex.Lock", "sync.RWMutex.RLock", "sync.RWMutex.Lock", "sync.WaitGroup.Wait":
		w = r.onSemaphore(g, stack)
	default: // the garbage collector, or the scheduler: if that lasts, something is wrong
		return wait{what: "the Go runtime"}
	}
	w.reason = reason
	return w
}

// isPlainReceive is true of <-c, and not of a range over c.
func isPlainReceive(f observe.SourceFrame) bool { return f.Function == "runtime.chanrecv1" }

// onDescriptor finds the runtime.pollDesc that names the goroutine as its reader or writer.
func (r *reading) onDescriptor(g *goroutine, stack []byte) wait {
	l := &r.layout
	for at := 0; at < min(len(stack), nearTop); at += 8 {
		desc := le.Uint64(stack[at:])
		if !r.mayPoint(g, desc) {
			continue
		}
		reading, writing := r.probe.U64(desc+l.reader) == g.addr, r.probe.U64(desc+l.writer) == g.addr
		const maxFD = 1 << 30
		if fd := r.probe.U64(desc + l.fd); reading != writing && fd < maxFD && r.probe.U64(desc+l.pollSelf) == desc {
			w, deadline := wait{state: observe.TaskOnDescriptor, what: "a descriptor", writing: writing}, l.readDeadline
			if writing {
				deadline = l.writeDeadline
			}
			g.object, w.timed = fd, int64(r.probe.U64(desc+deadline)) > 0
			return w
		}
	}
	return wait{what: "a descriptor"}
}

// mayPoint spares the reads of words that cannot point to the runtime's structures.
func (r *reading) mayPoint(g *goroutine, word uint64) bool {
	const lowest, highest = 1 << 24, 1 << 48
	return word%8 == 0 && word >= lowest && word < highest && !(span{g.sp, g.top}).holds(word)
}

// onSemaphore finds the sudog with which a goroutine is queued. Before Go 1.26 only its stack points to that.
func (r *reading) onSemaphore(g *goroutine, stack []byte) wait {
	known, l := g.trace.waitsIn, &r.layout
	if known.what == "" {
		return wait{what: "a semaphore"}
	}
	w := wait{state: known.state, what: known.what}
	queuedWith := func(sudog uint64) bool {
		if !r.mayPoint(g, sudog) || r.probe.U64(sudog+l.waiter) != g.addr {
			return false
		}
		semaphore := r.probe.U64(sudog + l.element)
		if semaphore == 0 || semaphore%4 != 0 || r.probe.U64(sudog+l.channel) != 0 {
			return false
		}
		g.object, g.place, w.queue = semaphore-known.semaphore, sudog, ofSemaphore
		return true
	}
	if known.semaphore == 0 || queuedWith(r.probe.U64(g.addr+l.waiting)) {
		return w
	}
	for at := 0; at < min(len(stack), nearTop) && !queuedWith(le.Uint64(stack[at:])); {
		at += 8
	}
	return w
}

// onChannels tells a wait for work from one for an answer, as far as the place and the types of the channels do.
func (r *reading) onChannels(g *goroutine, isSelect bool) wait {
	const maxCases = 64
	w := wait{state: observe.TaskAwaitsWork, what: "a value on a channel"}
	if isSelect {
		w.what = "a case of a select"
		for _, f := range g.trace.frames[:min(len(g.trace.frames), 4)] {
			if known, is := knownSelects[f.Function]; is {
				return wait{state: known.state, what: known.what}
			}
		}
	}
	if g.id != mainID && !g.trace.inRequest {
		return w
	}
	var signal, timer, end bool
	sudog := r.probe.U64(g.addr + r.layout.waiting)
	for n := 0; sudog != 0 && n < maxCases; n, sudog = n+1, r.probe.U64(sudog+r.layout.waitLink) {
		switch r.elementOf(r.probe.U64(sudog + r.layout.channel)) {
		case "os.Signal":
			signal = true
		case "time.Time":
			timer = true
		case "struct {}", "error", "bool":
			end = true
		}
	}
	switch w.timed = timer; {
	case g.trace.inRequest:
		w.state = observe.TaskUnknown
	case signal:
		w.state, w.what = observe.TaskAwaitsEnd, "a signal"
	case timer:
		w.state, w.what = observe.TaskSleeps, "a timer"
	case !end: // main may be a worker, and may be owed a result
		w.state = observe.TaskUnknown
	}
	return w
}

// elementOf returns the name of the type that a channel carries.
func (r *reading) elementOf(channel uint64) string {
	typ := r.probe.U64(channel + r.layout.elementType)
	name, known := r.elements[typ]
	if !known && r.types.holds(typ) {
		// Most names are stored with a star, to be shared with the type of the pointer.
		name = strings.TrimPrefix(readName(r.probe, r.types.start+uint64(r.probe.U32(typ+typeName))), "*")
		r.elements[typ] = name
	}
	return name
}
