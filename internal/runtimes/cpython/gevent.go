package cpython

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// lockWrappers are the functions by which gevent stands in for the locks and threads of the standard library.
var lockWrappers = []string{"gevent/thread.py:acquire", "gevent/thread.py:join"}

// primitive is the object of gevent's on which a greenlet waits. gevent is compiled, so no frame tells of it. But the
// object is on the greenlet's C stack, and has a way back to the greenlet that tells it from a stale word.
type primitive struct {
	class  string // as geventClass gives it
	on     uint64
	waiter uint64 // what will wake the greenlet
	timed  bool
}

// geventClass returns the name of the compiled class of gevent's that an object is of or derives from, or "".
func (h *heap) geventClass(object uint64) string {
	if h.class(object) == "" {
		return ""
	}
	for t, n := h.U64(object+h.objectType), 0; t != 0 && n < maxBases; t, n = h.U64(t+h.typeBase), n+1 {
		if name := h.nameOfType(t); strings.HasPrefix(name, "gevent.") {
			return name[strings.LastIndexByte(name, '.')+1:]
		}
	}
	return ""
}

func (h *heap) endOf(object uint64) uint64 {
	return object + h.U64(h.U64(object+h.objectType)+h.typeSize)
}

// fields returns the words of an object. Cython does not say which is which, and they move between releases.
func (h *heap) fields(object uint64) []uint64 {
	const most = 32
	return h.words(object+h.header, min((h.endOf(object)-object-h.header)/8, most))
}

// fieldsOf returns the fields of an object that are of some classes.
func (h *heap) fieldsOf(object uint64, classes ...string) []uint64 {
	return slices.DeleteFunc(h.fields(object), func(field uint64) bool { return !slices.Contains(classes, h.class(field)) })
}

// compiledQueue returns the parts of a queue of gevent's: its items, its waiters, and the numbers after those.
func (h *heap) compiledQueue(queue uint64) (items, getters, putters uint64, numbers []uint64) {
	parts := h.fieldsOf(queue, "list", dequeClass)
	if len(parts) == 2 { // a Channel holds nothing
		parts = slices.Insert(parts, 0, 0)
	}
	if len(parts) < 3 {
		return 0, 0, 0, nil
	}
	fields := h.fields(queue)
	return parts[0], parts[1], parts[2], fields[min(slices.Index(fields, parts[2])+2, len(fields)):]
}

func isQueueClass(class string) bool { return strings.HasSuffix(class, "Queue") || class == "Channel" }

// waitingAt returns the greenlets that an object will wake, each with the object by which it will.
func (h *heap) waitingAt(object uint64) map[uint64]uint64 {
	found := map[uint64]uint64{}
	byWaiter := func(waiter uint64) {
		if strings.HasSuffix(h.geventClass(waiter), "Waiter") {
			for _, field := range h.fields(waiter) {
				found[field] = waiter
			}
		}
	}
	switch class := h.geventClass(object); {
	case isQueueClass(class):
		_, getters, putters, _ := h.compiledQueue(object)
		for _, waiter := range slices.Concat(h.items(getters), h.items(putters)) {
			byWaiter(waiter)
			if h.class(waiter) == "tuple" { // a Channel keeps the item with its waiter
				byWaiter(h.U64(waiter + h.tupleItems + 8))
			}
		}
	case class == "_WaitIterator":
		for _, field := range h.fields(object) {
			byWaiter(field)
		}
	case class == "io", class == "timer", class == "child":
		for _, arguments := range h.fieldsOf(object, "tuple") {
			byWaiter(h.U64(arguments + h.tupleItems))
		}
	case slices.Contains([]string{"Semaphore", "BoundedSemaphore", "Event", "AsyncResult", "Greenlet"}, class):
		for _, links := range h.fieldsOf(object, "list") {
			for _, link := range h.items(links) {
				found[h.boundTo(link)] = link
			}
		}
	}
	return found
}

// findPrimitives finds what each greenlet waits on. Those with the same frames have it at the same depth of the stack.
func (h *heap) findPrimitives() {
	const stackWords, maxMisses = 640, 8
	type hint struct {
		on, timeout uint64 // depths, or 0
		misses      int
	}
	hints, waiting := map[int]hint{}, map[uint64]map[uint64]uint64{}
	for _, a := range h.tasks {
		g := a.greenlet
		if g == nil {
			continue
		}
		word := func(depth uint64) uint64 { return h.U64(g.place(g.start + 8*depth)) }
		waitsOn := func(object uint64) bool {
			if h.geventClass(object) == "" {
				return false
			}
			if waiting[object] == nil {
				waiting[object] = h.waitingAt(object)
			}
			if g.waiter = waiting[object][a.object]; g.waiter != 0 {
				g.on, g.class, a.lock = object, h.geventClass(object), object
			}
			return g.waiter != 0
		}
		known := hints[a.stack]
		if known.on != 0 && waitsOn(word(known.on)) {
			g.timed = known.timeout != 0 && h.interrupts(word(known.timeout), a)
			continue
		}
		for depth := uint64(1); depth < min(stackWords, (g.stop-g.start)/8) && known.misses < maxMisses && h.spend(1); depth++ {
			if g.on == 0 && waitsOn(word(depth)) {
				known.on = depth
			} else if h.interrupts(word(depth), a) {
				known.timeout, g.timed = depth, true
			}
		}
		if g.on == 0 {
			known.misses++
		}
		hints[a.stack] = known
	}
}

// interrupts reports whether an object is a Timeout whose timer has been started for a greenlet.
func (h *heap) interrupts(object uint64, a *actor) bool {
	return h.class(object) == "Timeout" && slices.ContainsFunc(h.fieldsOf(h.attribute(object, "timer"), "tuple"), func(arguments uint64) bool {
		return slices.Contains(h.items(arguments), a.object)
	})
}

// greenletWait says what a suspended greenlet waits for.
func (h *heap) greenletWait(a *actor) observe.TaskWait {
	g := a.greenlet
	g.timed = g.timed || slices.ContainsFunc(a.frames, func(f *frame) bool {
		return slices.ContainsFunc(h.contexts(f), func(context uint64) bool { return h.interrupts(context, a) })
	})
	wait, borrows := h.borrows(a)
	if !borrows || g.on == 0 {
		wait = h.onPrimitive(a)
	}
	if wait.State >= observe.TaskOnDescriptor || wait.State == observe.TaskUnknown {
		wait.Turn, wait.Timed = cmp.Or(wait.Turn, g.waiter), g.timed
	}
	return wait
}

func (h *heap) onPrimitive(a *actor) observe.TaskWait {
	g, f := a.greenlet, a.frames[0]
	switch {
	case f.id == "gevent/baseserver.py:serve_forever", f.id == "gevent/hub.py:join":
		return observe.TaskWait{State: observe.TaskAwaitsEnd, What: "the end of its server"}
	case g.class == "timer":
		const fromEnd = 16 // ev_timer.at
		return h.sleepsUntil(h.endOf(g.on) - fromEnd)
	case f.id == "gevent/hub.py:sleep":
		return observe.TaskWait{State: observe.TaskSleeps, Timed: true}
	case g.class == "io":
		return h.onWatcher(g.on)
	case g.class == "child":
		const fromEnd = 12 // ev_child.pid
		return awaitsChild(uint64(h.U32(h.endOf(g.on) - fromEnd)))
	case f.id == "gevent/select.py:select", f.id == "gevent/select.py:poll", f.id == "gevent/selectors.py:select":
		if watchers := h.items(h.local(f, "watchers")); len(watchers) == 1 && h.geventClass(watchers[0]) == "io" {
			return h.onWatcher(watchers[0])
		}
		return inThread // its event loop shows the descriptors
	case strings.HasPrefix(f.id, "gevent/subprocess.py:") && g.class == "AsyncResult":
		if pid, ok := h.integer(h.self(f, "pid")); ok {
			return awaitsChild(pid)
		}
	case f.id == "gevent/pool.py:join":
		return h.awaitsGreenlets(g.on, h.items(h.self(f, "greenlets")))
	case g.class == "Greenlet":
		return h.awaitsGreenlets(g.on, []uint64{g.on})
	case g.class == "_WaitIterator":
		if objects := h.fieldsOf(g.on, "list", "tuple", "set", "frozenset"); len(objects) > 0 {
			return h.awaitsGreenlets(g.on, h.items(objects[0]))
		}
	case isQueueClass(g.class):
		return h.onCompiledQueue(a)
	case g.class == "Semaphore", g.class == "BoundedSemaphore":
		return h.onSemaphore(a)
	case g.class == "Event":
		return h.awaitsEvent(a, g.on, "an Event", g.timed)
	case g.class == "AsyncResult":
		return observe.TaskWait{What: "an AsyncResult", Object: g.on}
	}
	return observe.TaskWait{What: "a switch from another greenlet", Object: a.object}
}

// onWatcher is a wait for a descriptor. The watcher ends in an ev_io, and that in the descriptor and its events.
func (h *heap) onWatcher(watcher uint64) observe.TaskWait {
	const read, write = 1, 2
	end := h.endOf(watcher)
	events := h.U32(end - 4)
	if events&(read|write) == 0 || events > 0xff {
		return inThread
	}
	return onDescriptor(h.I32(end-8), events&read == 0)
}

func (h *heap) awaitsGreenlets(waiter uint64, objects []uint64) observe.TaskWait {
	var others []*actor
	slices.Sort(objects)
	for _, object := range objects {
		if other, _ := h.greenletActor(object); other != nil {
			others = append(others, other)
		}
	}
	if len(others) == 0 {
		return observe.TaskWait{What: "a wake-up from another greenlet", Object: waiter}
	}
	return observe.TaskWait{State: observe.TaskJoins, What: "the end of a greenlet", Object: waiter, Holders: refs(others...)}
}

func (h *heap) onCompiledQueue(a *actor) observe.TaskWait {
	g := a.greenlet
	if h.geventClass(g.waiter) == "ItemWaiter" {
		return h.puts(a, g.on, "a gevent Queue")
	}
	if _, getters, _, _ := h.compiledQueue(g.on); g.class == "Channel" && !slices.Contains(h.items(getters), g.waiter) {
		return h.puts(a, g.on, "a gevent Channel")
	}
	return a.awaitsInput("an item of a queue", g.on)
}

// onSemaphore explains a wait on a Semaphore of gevent's, on which its locks are built, and so those of a patched threading.
func (h *heap) onSemaphore(a *actor) observe.TaskWait {
	g := a.greenlet
	if f := a.in(0, "gevent/lock.py:acquire", "threading.py:acquire"); f != nil && h.self(f, "_block") == g.on {
		object := h.self(f, "_owner")
		if ident, ok := h.integer(object); ok {
			object = ident
		}
		wait := observe.TaskWait{State: observe.TaskLocked, What: "an RLock", Object: h.local(f, "self")}
		owner, ended := h.greenletActor(object)
		if wait.Abandoned = ended; owner != nil {
			wait.Holders = refs(owner)
		}
		return wait
	}
	if wait, known := h.inLibrary(a); known {
		return wait
	}
	if f := a.in(0, "gevent/pool.py:add", "gevent/pool.py:wait_available"); f != nil {
		size, _ := h.integer(h.self(f, "size"))
		members := h.awaitsGreenlets(0, h.items(h.self(f, "greenlets"))).Holders
		return observe.TaskWait{State: observe.TaskBorrows, What: "the gevent pool", Object: g.on, Size: int(int32(size)), Holders: members, AnyHolder: true}
	}
	if h.inherits(g.on, "LockType") || h.inherits(g.on, "lock") {
		return h.heldBy(a, g.on, "a Lock")
	}
	return h.semaphore(a, g.on, "a Semaphore")
}
