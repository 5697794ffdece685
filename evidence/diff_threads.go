package evidence

import "slices"

// ThreadChange is a thread of either bundle.
type ThreadChange struct {
	PID     int    `json:"pid"`
	TID     int    `json:"tid"`
	Name    string `json:"name"`
	Related bool   `json:"related,omitzero"` // of a process on the wait chain
	Change  Change `json:"change"`
	// Basis says what decided between moved and unmoved: "switches", "activity", "state", "wchan",
	// "syscall", "kernel_stack" or "user_stack".
	Basis       string `json:"basis,omitzero"`
	StateBefore string `json:"state_before,omitzero"`
	StateAfter  string `json:"state_after,omitzero"`
}

// WaitChange is a wait of either bundle, with its latest holders.
type WaitChange struct {
	Waiter   Waiter   `json:"waiter"`
	Change   Change   `json:"change"`
	Kind     WaitKind `json:"kind"`
	Resource string   `json:"resource"`
	Holders  []Holder `json:"holders"`
}

// sighting is a thread, with what the bundle knows of its process.
type sighting struct {
	*Thread
	related      bool
	trusted      bool   // it was read, and its process kept its identity
	processTicks uint64 // of a related process
}

func (v *view) sightings() []sighting {
	all := make([]sighting, 0, len(v.Threads))
	held := !v.raced()
	for i := range v.Threads {
		all = append(all, sighting{Thread: &v.Threads[i], trusted: held && v.Threads[i].observed()})
	}
	for _, r := range v.Related {
		for i := range r.Threads {
			all = append(all, sighting{&r.Threads[i], true, r.Recheck == StatusOK && r.Threads[i].observed(), r.StartTicks})
		}
	}
	// A scan can list a thread as its own and again under a related process.
	seen := make(map[Waiter]bool, len(all))
	return slices.DeleteFunc(all, func(s sighting) bool {
		twice := seen[Waiter{s.PID, s.TID}]
		seen[Waiter{s.PID, s.TID}] = true
		return twice
	})
}

func (d *Diff) threads(earlier, later *view) {
	d.ThreadCounts = make(map[Change]int)
	add := func(was, is *sighting) {
		s := either(is, was)
		c := ThreadChange{PID: s.PID, TID: s.TID, Name: s.Name, Related: s.related}
		if was != nil {
			c.StateBefore = was.State
		}
		if is != nil {
			c.StateAfter = is.State
		}
		c.Change, c.Basis = threadChange(earlier, later, was, is)
		d.Threads = append(d.Threads, c)
		d.ThreadCounts[c.Change]++
	}
	for was, is := range pairs(earlier.sightings(), later.sightings(), func(s *sighting) Waiter { return Waiter{s.PID, s.TID} }) {
		if was != nil && is != nil && (differ(was.StartTicks, is.StartTicks) || differ(was.processTicks, is.processTicks)) {
			add(was, nil) // the ID was reused
			add(nil, is)
		} else {
			add(was, is)
		}
	}
}

// differ reports whether two values are both known, and not the same.
func differ[T comparable](a, b T) bool {
	var unknown T
	return a != unknown && b != unknown && a != b
}

func threadChange(earlier, later *view, was, is *sighting) (change Change, basis string) {
	switch {
	case is == nil && was.related: // it is read only while it is on the wait chain
		return ChangeNotObserved, ""
	case is == nil && later.followUp.Gone:
		return ChangeGone, ""
	case is == nil:
		return later.lacks(pick(later.Subject.Kind == SubjectHost, ChangeLeftSelection, ChangeGone)), ""
	case !is.trusted:
		return ChangeNotObserved, ""
	case is.Activity == ActivityExited:
		return ChangeGone, ""
	case was == nil && !is.related:
		return earlier.lacked(), ""
	case was == nil || !was.trusted:
		return ChangeFirstObserved, ""
	case is.Activity == ActivityRan:
		return ChangeMoved, "activity"
	case differ(was.Switches, is.Switches):
		return ChangeMoved, "switches"
	// A runnable thread can spin on a CPU without a single switch.
	case was.Switches != 0 && is.Switches != 0 && is.State != "R":
		return ChangeUnmoved, "switches"
	case differ(was.State, is.State):
		return ChangeMoved, "state"
	case differ(was.Wchan, is.Wchan):
		return ChangeMoved, "wchan"
	case differ(valueOf(was.Syscall).Name, valueOf(is.Syscall).Name):
		return ChangeMoved, "syscall"
	case stacksDiffer(earlier.stack(was.KernelStack), later.stack(is.KernelStack)):
		return ChangeMoved, "kernel_stack"
	case stacksDiffer(earlier.stack(was.UserStack), later.stack(is.UserStack)):
		return ChangeMoved, "user_stack"
	}
	// The same place twice does not show that it stood still in between.
	return ChangeUndetermined, ""
}

func (v *view) stack(index *int) []Frame {
	if index == nil {
		return nil
	}
	return v.Stacks[*index].Frames
}

// stacksDiffer compares names as far as both stacks go: one may have ended early, or lack symbols.
func stacksDiffer(a, b []Frame) bool {
	for i := range min(len(a), len(b)) {
		if differ(a[i].Function, b[i].Function) {
			return true
		}
	}
	return false
}

func (d *Diff) waits(earlier, later *view) {
	// A wait that stands for several threads may be listed under another of them the next time.
	type key struct {
		waiter   Waiter
		kind     WaitKind
		resource string
	}
	shared := make(map[key]bool)
	for _, w := range slices.Concat(earlier.Waits, later.Waits) {
		if w.Threads > 1 {
			shared[key{Waiter{PID: w.Waiter.PID}, w.Kind, w.Resource}] = true
		}
	}
	keyOf := func(w *Wait) key {
		k := key{Waiter{PID: w.Waiter.PID}, w.Kind, w.Resource}
		if !shared[k] {
			k.waiter.TID = w.Waiter.TID
		}
		return k
	}
	waiters := make(map[Waiter]Change, len(d.Threads))
	for _, t := range slices.Backward(d.Threads) {
		waiters[Waiter{t.PID, t.TID}] = t.Change
	}
	for was, is := range pairs(earlier.Waits, later.Waits, keyOf) {
		var change Change
		switch {
		case was == nil:
			change = earlier.lacked()
		case is == nil && later.followUp.Gone && was.Waiter.PID == later.Subject.PID:
			change = ChangeGone
		case is == nil:
			change = pick(canShowCleared(earlier, later, was, waiters[was.Waiter]), later.lacks(ChangeCleared), ChangeNotObserved)
		case later.raced():
			change = ChangeNotObserved
		default:
			change = pick(slices.EqualFunc(was.Holders, is.Holders, Holder.same), ChangePersists, ChangeAltered)
		}
		w := either(is, was)
		d.Waits = append(d.Waits, WaitChange{w.Waiter, change, w.Kind, w.Resource, w.Holders})
	}
}

func (h Holder) same(other Holder) bool {
	return h.PID == other.PID && h.StartTicks == other.StartTicks && h.TID == other.TID
}

// canShowCleared is false if the waiter was not seen or has not run, or if a surface that showed the
// wait could no longer be read. Even a complete bundle can lack an optional surface.
func canShowCleared(earlier, later *view, w *Wait, waiter Change) bool {
	if waiter == ChangeNotObserved || waiter == ChangeUnmoved || waiter == "" && w.Waiter.PID != later.Subject.PID {
		return false
	}
	return waiter == ChangeGone || !slices.ContainsFunc(w.Evidence, func(id string) bool {
		now := later.index.status(id)
		return earlier.index.status(id) == StatusOK && now != "" && now != StatusOK
	})
}
