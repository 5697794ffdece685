package diagnose

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// Use is what one look can say of the time in a wait. Of the waits of one thread, that with the latest use counts.
type Use uint8

// The uses.
const (
	Unseen  Use = iota
	Resting     // a runtime's own thread, or a wait for a signal or a person
	Parked      // until another thread wakes it, which is how most pools wait for work
	Pausing     // for a time, a child, or data that may never be meant to come
	Asking      // for an answer that it may do without, as in a long poll
	Blocked     // for what another owes it
	Ready       // for work
	Running
)

// maxChain caps the holders that are followed from one wait.
const maxChain = 5

// Activity is what a thread is doing, or some tasks that are alike, or the requests of an event loop to one peer.
type Activity struct {
	Step
	Use   Use
	Count int
	// Frames is the task whose frames say where it waits, or nil.
	Frames *observe.Task
	// Chain is its holder or peer with what that does, and so on. A step of a process that was not read has no wait.
	Chain []Step
}

// Load is what a process's clients wait for.
type Load struct {
	Queued, Unanswered int
	// Away says that nothing in the process is ready for more work.
	Away bool
}

// LoadOf counts the clients of a process that wait.
func LoadOf(n *waits.Node) Load {
	load := Load{Away: !n.Has((*waits.Wait).IsSource)}
	for _, w := range n.Waits {
		if owed, isOwed := w.Resource.(waits.Owed); isOwed && owed.Pending == waits.ToAnswer {
			load.Unanswered += owed.Count
		} else if isOwed && owed.Pending < waits.ToAnswer {
			load.Queued += owed.Count
		}
	}
	return load
}

func useOf(w *waits.Wait) Use {
	c, _ := w.Resource.(waits.Connection)
	// Within one tick of the clock, the kernel does not say who spoke last. And the socket is read after the thread, whose
	// answer may have come since.
	const justNow, lately = 20, 2000 // ms
	tcp := c.Socket.TCP
	tie := w.Wants == waits.Data && tcp.BytesRecv > 0 &&
		(tcp.LastSendMS == tcp.LastRecvMS || tcp.LastRecvMS <= justNow && tcp.LastSendMS <= lately && tcp.BytesAcked > 1)
	switch {
	case w.Wants == waits.Nothing:
		return useOfMoving(w)
	case w.Wants == waits.Unknown:
		return Unseen
	case w.Role == waits.Housekeeping, w.Wants == waits.Person, w.Resource == waits.Signal{}:
		return Resting
	case w.Wants == waits.Work:
		return Ready
	case w.Wants == waits.WakeUp, w.Wants == waits.End && w.IsMain() && w.Wakers.Has(w.Of.PID):
		return Parked
	case tie, w.Wants >= waits.Answer && w.Role != waits.Foreground:
		return Asking
	case w.Wants < waits.Answer:
		return Pausing
	}
	return Blocked
}

// useOfMoving tells a thread that runs from one that is asleep, and that a verdict would take to get on.
func useOfMoving(w *waits.Wait) Use {
	switch {
	case len(w.Threads) == 0 || w.Threads[0].State == 'R' || !w.Threads[0].Call.Known:
		return Running
	case w.Task != nil && w.Task.Wait.Moving: // it takes turns at a lock
		return Blocked
	}
	return Resting
}

// Activities returns what each part of a process is doing at the latest look. It compares no looks, and blames nobody.
func (a *Analysis) Activities(n *waits.Node) []Activity {
	all := ownActivities(n)
	for i := range all {
		one := &all[i]
		if one.Use < Pausing || one.Use > Blocked {
			continue
		}
		one.Chain = a.chainFrom(one.Step)
		if len(one.Chain) > 0 && one.Wants == waits.Share && !one.OnPoolOrQueue() && one.Chain[0].Wait != nil && one.Chain[0].Wants == waits.Work &&
			(&judge{a: a}).takesTurns(one.Step, one.Chain[0]) {
			one.Use, one.Chain = Ready, nil
		}
	}
	return all
}

func ownActivities(n *waits.Node) (all []Activity) {
	hasTasks := n.Has(func(w *waits.Wait) bool { return len(w.Threads) == 0 && w.Task != nil })
	ofThread, load := map[int]int{}, LoadOf(n)
	for _, w := range n.Waits {
		use := useOf(w)
		if len(w.Threads) > 0 && w.Loop && hasTasks { // it polls for the tasks
			use = Ready
		}
		c, isConnection := w.Resource.(waits.Connection)
		switch {
		case w.Clients:
		case len(w.Threads) > 0:
			for _, t := range w.Threads {
				waiter := waits.ActorOf(n.Process, t.TID)
				one := Activity{Step: Step{w, waiter}, Use: use, Count: 1, Frames: n.TaskOf(waiter)}
				if i, listed := ofThread[t.TID]; !listed {
					ofThread[t.TID], all = len(all), append(all, one)
				} else if use > all[i].Use {
					all[i] = one
				}
			}
		case w.Task != nil && w.Rule == "tasks":
			if w.Task.TID == 0 || use != Running { // else its thread stands for it
				all = append(all, Activity{Step: Step{w, w.Waiters[0]}, Use: use, Count: 1 + w.Task.Alike, Frames: w.Task})
			}
		case isConnection && w.Rule == "upstream" && w.Wants >= waits.Answer && load.Unanswered > 0 && !n.Has(func(own *waits.Wait) bool {
			return own != w && own.ID() == w.ID()
		}):
			waiter := waits.ActorOf(n.Process, 0)
			waiter.Task = c.Socket.Inode
			all = append(all, Activity{Step: Step{w, waiter}, Use: Asking, Count: 1 + c.More})
		case hidesTasks(w):
			all = append(all, Activity{Step: Step{w, waits.ActorOf(n.Process, 0)}, Use: Unseen, Count: 1})
		}
	}
	return withCallers(n, all)
}

// withCallers lets the application's task stand for a library's that waits on a connection for it.
func withCallers(n *waits.Node, all []Activity) []Activity {
	asks := func(one Activity) bool {
		_, isConnection := one.Resource.(waits.Connection)
		return isConnection && len(one.Threads) == 0 && one.Use >= Pausing && one.Use <= Blocked
	}
	byApplication := map[waits.ID]bool{}
	for _, one := range all {
		if asks(one) && isOwn(one.Frames) {
			byApplication[one.ID()] = true
		}
	}
	for i, one := range all {
		switch {
		case !asks(one) || isOwn(one.Frames):
		case byApplication[one.ID()]:
			all[i].Use = Resting
		default:
			all[i].Frames = callerOf(n, one.Frames)
		}
	}
	return all
}

func isOwn(task *observe.Task) (own bool) {
	if task != nil {
		_, own = known.ApplicationFrame(task)
	}
	return own
}

// callerOf returns the task of the application for which a library's task, or an event loop, waits on a connection. It is
// one that is suspended in that library, if all such are at one place.
func callerOf(n *waits.Node, reader *observe.Task) *observe.Task {
	var (
		caller *observe.Task
		place  observe.SourceFrame
	)
	for i := range n.Runtime.Tasks {
		task := &n.Runtime.Tasks[i]
		suspended := task.InLoop && !task.Lingers || !task.OwnsThread && task.Wait.State == observe.TaskUnknown && !task.Main
		if !suspended || reader != nil && len(reader.Frames) > 0 && !slices.ContainsFunc(task.Frames, func(f observe.SourceFrame) bool {
			return f.File == reader.Frames[len(reader.Frames)-1].File
		}) {
			continue
		}
		if frame, own := known.ApplicationFrame(task); own && caller != nil && frame != place {
			return reader
		} else if own {
			caller, place = task, frame
		}
	}
	return cmp.Or(caller, reader)
}

// chainFrom follows a wait to its holder, and that one's wait to the next.
func (a *Analysis) chainFrom(step Step) (chain []Step) {
	first := step.Waiter
	for len(chain) < maxChain && step.Wait != nil && useOf(step.Wait) >= Pausing && useOf(step.Wait) <= Blocked {
		var next []Step
		for _, holder := range a.Responsible(step.Wait) {
			if holder != step.Waiter && holder != first && !slices.ContainsFunc(chain, func(s Step) bool { return s.Waiter == holder }) {
				next = append(next, a.doingOf(holder, step))
			}
		}
		if len(next) == 0 {
			break
		}
		step = slices.MaxFunc(next, func(x, y Step) int { return weightOf(x) - weightOf(y) })
		chain = append(chain, step)
	}
	return chain
}

// doingOf returns what a holder does. Of a whole process that is the part which serves the waiter, if that is known, or
// else the one that is most at work.
func (a *Analysis) doingOf(holder waits.Actor, waiter Step) Step {
	n := a.Node(holder.PID)
	if n == nil {
		return Step{Waiter: holder}
	}
	if session, isKnown := n.Serves(waiter.Peer.Inode); isKnown && holder.Whole() {
		holder = session
	}
	best, load := Step{Waiter: holder}, LoadOf(n)
	rank := func(s Step) int {
		if s.Wait != nil && holder.Whole() && (useOf(s.Wait) == Pausing || useOf(s.Wait) == Parked) && !mayServe(s, load) {
			return 1
		}
		return weightOf(s)
	}
	for _, w := range n.WaitsOf(holder) {
		step := Step{w, holder}
		if holder.Whole() && len(w.Waiters) > 0 {
			step.Waiter = w.Waiters[0]
		}
		if !w.Clients && w != waiter.Wait && (w.Role != waits.Optional || w.Wants >= waits.Answer) && rank(step) > rank(best) {
			best = step
		}
	}
	return best
}

// mayServe reports whether threads that sleep or are parked are likely to be on a request, and not to tick or to idle.
func mayServe(s Step, load Load) bool {
	const startTicks = 100
	if load.Away && (s.IsMain() || len(s.Threads) > 1) {
		return true
	}
	if useOf(s.Wait) == Parked || len(s.Threads) == 0 || len(s.Threads) > load.Unanswered+1 || load.Unanswered == 0 {
		return false
	}
	last := s.Threads[len(s.Threads)-1]
	return len(s.Threads) > 1 || last.StartTicks > s.Of.StartTicks+startTicks && last == &s.Of.Current[len(s.Of.Current)-1]
}

// weightOf ranks what a holder may be doing by how much it says of a delay.
func weightOf(s Step) int {
	if s.Wait == nil {
		return 0
	}
	if s.Chore {
		return 1
	}
	return [...]int{Unseen: 1, Resting: 1, Ready: 2, Parked: 3, Pausing: 4, Asking: 5, Blocked: 6, Running: 7}[useOf(s.Wait)]
}
