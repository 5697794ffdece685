package replay_test

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes/libc"
	"github.com/procwitness/procwitness/test/lab"
)

// These tests change every recording in a way that must not matter to its verdict.

func looksOf(w *observe.World) (looks []*observe.Look) {
	for i := range w.Earlier {
		looks = append(looks, &w.Earlier[i])
	}
	return append(looks, &w.Look)
}

// eachProcess changes every process in every look.
func eachProcess(change func(p *observe.Process, look int)) func(*observe.World) {
	return func(w *observe.World) {
		for i, look := range looksOf(w) {
			for _, p := range look.Processes {
				if p != nil {
					change(p, i)
				}
			}
		}
	}
}

func eachThread(p *observe.Process, change func(*observe.Thread)) {
	for i := range p.Threads {
		change(&p.Threads[i])
	}
	for tid, t := range p.Changed {
		change(&t)
		p.Changed[tid] = t
	}
}

var address = regexp.MustCompile(`(\d+\.\d+\.\d+\.\d+|\]):[1-9]\d*`)

func otherPorts(text []byte) []byte {
	return address.ReplaceAllFunc(text, func(found []byte) []byte {
		colon := bytes.LastIndexByte(found, ':')
		port, _ := strconv.Atoi(string(found[colon+1:]))
		return fmt.Appendf(nil, "%s:%d", found[:colon], (port+32766)%65535+1)
	})
}

func rename(p *observe.Process, _ int) {
	// A child is told from its parent by its name, so those that differ go on differing.
	p.Name, p.Cmdline, p.Runtime.Program = "x"+p.Name, []string{"sleep"}, "cron"
	p.ExePath += "d"
	eachThread(p, func(t *observe.Thread) { t.Name = "tail" })
	for i := range p.Watched.Tries {
		if try := &p.Watched.Tries[i]; try.Child != "" {
			try.Child = "x" + try.Child
		}
	}
}

// mutexesAs turns each mutex of glibc that has an owner into another type of lock.
func mutexesAs(shape observe.Shape, command, value uint64, at func(uint64) uint64) func(*observe.World) {
	return eachProcess(func(p *observe.Process, _ int) {
		eachThread(p, func(t *observe.Thread) {
			const private, commandMask = 0x80, 0x7f
			args := &t.Call.Args
			mutex := p.Peeks[observe.Peek{Shape: observe.ShapeMutex, Addr: args[0]}]
			if t.Call.Name == "futex" && mutex.Owner != 0 && args[1]&private != 0 && p.Thread(mutex.Owner) != nil {
				args[1], args[2] = args[1]&^commandMask|command, value
				p.Peeks[observe.Peek{Shape: shape, Addr: at(args[0])}] = mutex
			}
		})
		if shape != observe.ShapeMutex {
			maps.DeleteFunc(p.Peeks, func(peek observe.Peek, _ observe.Peeked) bool {
				return peek.Shape == observe.ShapeMutex && p.Peeks[observe.Peek{Shape: shape, Addr: at(peek.Addr)}].Known
			})
		}
	})
}

// manyDescriptors lets each poll watch its descriptors a few hundred times, under other numbers.
func manyDescriptors(p *observe.Process, _ int) {
	const copies, apart = 300, 1 << 20
	more := func(watches []observe.Watch) []observe.Watch {
		for _, watch := range watches[:min(len(watches), 2)] {
			if d := p.Descriptors[watch.FD]; d.Target != "" && len(d.Watches) == 0 {
				for i := 1; i <= copies; i++ {
					d.FD = watch.FD + i*apart
					p.Descriptors[d.FD], watches = d, append(watches, observe.Watch{FD: d.FD, Events: watch.Events})
				}
			}
		}
		return watches
	}
	for fd, d := range maps.Clone(p.Descriptors) {
		d.Watches = more(d.Watches)
		p.Descriptors[fd] = d
	}
	for peek, got := range p.Peeks {
		got.Watches = more(got.Watches)
		p.Peeks[peek] = got
	}
}

// crowd makes every process a seed, and adds processes like the first.
func crowd(w *observe.World) {
	const copies, apart = 40, 1 << 23
	for _, look := range looksOf(w) {
		for i := 1; i <= copies && look.Processes[w.Seeds[0].PID] != nil; i++ {
			like := *look.Processes[w.Seeds[0].PID]
			like.PID += i * apart
			look.Processes[like.PID] = &like
		}
	}
	for _, pid := range slices.Sorted(maps.Keys(w.Processes)) {
		if w.Processes[pid] != nil && pid != w.Seeds[0].PID {
			w.Seeds = append(w.Seeds, observe.Seed{PID: pid})
		}
	}
}

// same is what must stay of a verdict.
type same struct {
	outcome diagnose.Outcome
	kind    evidence.WaitKind
	blamed  string
}

func sameOf(v *diagnose.Verdict) same { return same{v.Outcome, v.Kind(), fmt.Sprint(blamed(v))} }

func blamed(v *diagnose.Verdict) (pids []int) {
	for _, a := range v.Culprits {
		pids = append(pids, a.PID)
	}
	return slices.Compact(slices.Sorted(slices.Values(pids)))
}

func TestWhatMustNotMatter(t *testing.T) {
	identity := func(addr uint64) uint64 { return addr }
	replace := func(old, with string) func([]byte) []byte {
		return func(text []byte) []byte { return bytes.ReplaceAll(text, []byte(old), []byte(with)) }
	}
	for name, c := range map[string]struct {
		text  func([]byte) []byte
		world func(*observe.World)
	}{
		"the program's name":        {world: eachProcess(rename)},
		"the folder of a file":      {text: replace(`"/tmp/`, `"/usr/lib/app/`)},
		"the port range":            {text: otherPorts},
		"a count past a cap":        {world: eachProcess(manyDescriptors)},
		"a rwlock for a mutex":      {world: mutexesAs(observe.ShapeRWLock, 9, 3, libc.RWLockAt)},
		"priority inheritance":      {world: mutexesAs(observe.ShapeFutexOwner, 6, 0, identity)},
		"the C library":             {text: replace("libc.so.6", "ld-musl-x86_64.so.1"), world: mutexesAs(observe.ShapeMuslMutex, 0, 1<<31|1, libc.MuslMutexAt)},
		"a crowd of like processes": {world: crowd},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, r := range recordings(t) {
				before, text := diagnose.Analyse(lab.ReadWorld(t, r.text)), r.text
				if c.text != nil {
					text = c.text(text)
				}
				w := lab.ReadWorld(t, text)
				if c.world != nil {
					c.world(w)
				}
				after := diagnose.Analyse(w)
				for _, seed := range slices.Backward(w.Seeds) { // the others are judged first
					after.Verdict(seed)
				}
				for _, seed := range before.World.Seeds {
					if got, want := sameOf(after.Verdict(seed)), sameOf(before.Verdict(seed)); got != want {
						t.Errorf("%s, PID %d: got %v, want %v", r.name, seed.PID, got, want)
					}
				}
			}
		})
	}
}

func TestTriageGivesTheVerdictOfCollect(t *testing.T) {
	t.Parallel()
	for _, r := range recordings(t) {
		w := lab.ReadWorld(t, r.text)
		alone := diagnose.Analyse(w).Verdict(w.Seeds[0])
		// In a triage the waiter, or the child, is found by itself.
		if w.WholeHost || w.Asked != 0 || alone.Node == nil || alone.Holds || alone.Has(func(s diagnose.Step) bool { return s.Rule == "descendants" }) {
			continue
		}
		w = lab.ReadWorld(t, r.text)
		w.WholeHost = true
		var causes explain.Causes
		a := diagnose.Analyse(w)
		causes.Add(a, w.Seeds[0], 0)
		facts := causes.Facts(1, 1)
		if got := sameOf(a.Verdict(w.Seeds[0])); got != sameOf(alone) || len(facts.Causes) > 0 != (alone.Outcome >= diagnose.Stuck) ||
			len(facts.Waiting) > 0 != (alone.Outcome == diagnose.Waiting) {
			t.Errorf("%s: got %v and %+v, want %v", r.name, got, facts, sameOf(alone))
		}
	}
}

// A shorter --timeout leaves out the later looks. That may cost a proof, and must not give another answer.
func TestAShortTimeoutBlamesNobodyElse(t *testing.T) {
	t.Parallel()
	for _, r := range recordings(t) {
		w := lab.ReadWorld(t, r.text)
		whole := diagnose.Analyse(w).Verdict(w.Seeds[0])
		for looks := len(w.Earlier) - 1; looks >= 0; looks-- {
			short := *w
			short.Look, short.Earlier, short.Cut = w.Earlier[looks], w.Earlier[:looks], false
			v := diagnose.Analyse(&short).Verdict(w.Seeds[0])
			others := slices.DeleteFunc(blamed(v), func(pid int) bool { return slices.Contains(blamed(whole), pid) })
			if len(others) > 0 || v.Outcome == diagnose.AtRest && whole.Outcome >= diagnose.Waiting || v.Outcome > max(whole.Outcome, diagnose.CannotTell) {
				t.Errorf("%s, after %d looks: got %v, and in the end %v", r.name, looks+1, sameOf(v), sameOf(whole))
			}
		}
	}
}

// On a busy host there may be no time for a watch, or the loop may get no CPU during one.
func TestALoopThatWasNotSeenIsNotCalledIdle(t *testing.T) {
	for name, starve := range map[string]func(*observe.Process, int){
		"no watch":       func(p *observe.Process, _ int) { p.Watched = observe.Watched{} },
		"an empty watch": func(p *observe.Process, _ int) { p.Watched.Tries, p.Watched.Woke = nil, nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, r := range recordings(t) {
				w := lab.ReadWorld(t, r.text)
				if whole := diagnose.Analyse(w).Verdict(w.Seeds[0]); whole.Outcome < diagnose.Stuck {
					continue
				}
				eachProcess(starve)(w)
				if v := diagnose.Analyse(w).Verdict(w.Seeds[0]); v.Outcome == diagnose.AtRest {
					t.Errorf("%s: got %v", r.name, sameOf(v))
				}
			}
		})
	}
}

// addThreads adds threads to every process that runs user code and is not halted.
func addThreads(count int, call observe.Call, ticks bool) func(*observe.World) {
	const firstTID, fd, inode = 1 << 24, 1 << 19, 1 << 40
	return eachProcess(func(p *observe.Process, look int) {
		if p.Zombie || p.Kernel || len(p.Threads) == 0 || p.Threads[0].State == 'T' || p.Threads[0].State == 't' || p.Descriptors == nil {
			return
		}
		if call.Known = true; call.Name == "accept" {
			call.Args[0] = fd
			p.Descriptors[fd] = observe.Descriptor{FD: fd, Target: fmt.Sprintf("socket:[%d]", inode+p.PID), Inode: uint64(inode + p.PID)}
			p.Sockets = maps.Collect(maps.All(p.Sockets))
			p.Sockets[uint64(inode+p.PID)] = observe.Socket{Inode: uint64(inode + p.PID), Protocol: "tcp", Listening: true, Local: "0.0.0.0:9100"}
		}
		for i := range count {
			t := observe.Thread{PID: p.PID, TID: firstTID + i, NSTID: firstTID + i, State: 'S', Call: call, Still: time.Minute}
			if ticks {
				t.Switches, t.Still = uint64(look), 0
			}
			p.Threads = append(p.Threads, t)
		}
	})
}

// An added thread may weaken a proof, as it could release a lock. It must never hide a wait, its line or its recorded
// holder, and must not bring blame on a bystander.
func TestAnAddedThreadHidesNothing(t *testing.T) {
	for name, add := range map[string]func(*observe.World){
		"a listener":       addThreads(1, observe.Call{Name: "accept", Number: 43}, false),
		"an idle pool":     addThreads(8, observe.Call{Name: "futex", Number: 202, Args: [6]uint64{0x1000, 0x89}}, false),
		"a ticking thread": addThreads(1, observe.Call{Name: "clock_nanosleep", Number: 230}, true),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, r := range recordings(t) {
				original := diagnose.Analyse(lab.ReadWorld(t, r.text))
				w := lab.ReadWorld(t, r.text)
				add(w)
				a := diagnose.Analyse(w)
				for _, seed := range w.Seeds {
					// In a triage, a child whose output a server reads is found by itself.
					if first := original.Verdict(seed).Chain; w.WholeHost && len(first) > 0 && first[0].Wants == waits.Output && !first[0].IsMain() {
						continue
					}
					if problem := hidden(original.Verdict(seed), a.Verdict(seed)); problem != "" {
						t.Errorf("%s, PID %d: %s: it was %v, and is %v", r.name, seed.PID, problem, sameOf(original.Verdict(seed)), sameOf(a.Verdict(seed)))
					}
				}
			}
		})
	}
}

func hidden(before, after *diagnose.Verdict) string {
	// One that keeps what others need is at fault itself, once it no longer depends on another.
	innocent := func(pid int) bool {
		return !slices.Contains(blamed(before), pid) && !before.Has(func(s diagnose.Step) bool { return s.Wants.Needs() && s.Wakers.Has(pid) })
	}
	if slices.ContainsFunc(blamed(after), innocent) {
		return "another is blamed"
	}
	if before.Outcome < diagnose.Waiting || len(before.Chain) == 0 {
		return ""
	}
	named := func(step diagnose.Step) bool {
		like := func(other diagnose.Step) bool {
			return other.Wait != nil && other.Of.PID == step.Of.PID && other.ID() == step.ID()
		}
		return after.Has(like) || slices.ContainsFunc(after.MaybeIdle, like) || like(after.Doing) || step.Task != nil && step.Task.Lingers
	}
	first := before.Chain[0]
	switch {
	case first.Wants == waits.Output && first.Loop && before.Outcome == diagnose.Waiting: // as a server reads its workers
	case !named(first) && !named(before.Last):
		return "its wait is not named"
	case first.Wants >= waits.Answer && first.Role == waits.Foreground && after.Outcome <= diagnose.Moving:
		return "it is called healthy"
	case before.Last.Wants.Needs() && len(before.Last.Wakers.Actors) > 0 && !named(before.Last):
		return "its holder is not named"
	}
	return ""
}

// A thread that was left out, or a task of a runtime that went unseen, may be the one that gives the wake-up.
func TestAPartlyReadProcessIsNotBlamedForLackOfAWakeUp(t *testing.T) {
	t.Parallel()
	for _, r := range recordings(t) {
		if r.want.Kind != evidence.KindFutex {
			continue
		}
		w := lab.ReadWorld(t, r.text)
		eachProcess(func(p *observe.Process, _ int) {
			p.Readings = append(p.Readings, observe.Reading{ID: observe.RuntimeTasks, Outcome: observe.Outcome{Status: evidence.StatusSelfError}})
		})(w)
		if v := diagnose.Analyse(w).Verdict(w.Seeds[0]); v.Fault == waits.NothingLeft && v.Last.Wait != nil && v.Last.Wants == waits.WakeUp && v.Last.Wakers.Siblings {
			t.Errorf("%s: %v", r.name, sameOf(v))
		}
	}
}
