package watch

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/text"
)

const maxRows, maxRowStacks = 1024, 64

// sums is the time that has been settled, in seconds.
type sums struct {
	samples, looks, threads, mostProcesses int
	queued, unanswered                     float64

	total    map[evidence.TimeClass]float64
	rows     map[rowID]*row
	step     time.Duration
	timeline []map[evidence.TimeClass]float64
	stalls
}

func newSums(step time.Duration) sums {
	return sums{total: map[evidence.TimeClass]float64{}, rows: map[rowID]*row{}, step: step, stalls: stalls{groups: map[rowID]*stallGroup{}}}
}

type rowID struct {
	class       evidence.TimeClass
	name, doing string
	place       evidence.SourceFrame
}

func rowOf(class evidence.TimeClass, step evidence.WatchStep) rowID {
	return rowID{class, step.Name, step.Doing, placeOf(step)}
}

type row struct {
	step    evidence.WatchStep
	seconds float64
	stacks  map[uint64]*rowStack
	chains  chains
	// threads is how many of those that came there lived at one time. They were busy for so much of their lifetime.
	threads        int
	busy, lifetime float64
}

type rowStack struct {
	frames  []evidence.SourceFrame
	seconds float64
}

// settlement is the time since the last one, on its way into the sums.
type settlement struct {
	*Watch
	length float64
	// onCPU is the part of each process's runnable time for which it had a CPU.
	onCPU   map[*process]float64
	running map[*process]*meaning // stands in where no look has found a thread of the process running
	parts   map[part]float64
	threads map[rowID]float64 // on average
	stalls  []*stall
}

// part is time with one meaning and one class.
type part struct {
	*meaning
	class evidence.TimeClass
}

// settle gives all time so far its meaning.
func (w *Watch) settle() {
	s := settlement{
		Watch: w, length: (w.now - w.settled).Seconds(), onCPU: map[*process]float64{}, running: map[*process]*meaning{},
		parts: map[part]float64{}, threads: map[rowID]float64{},
	}
	runnable := map[*process]time.Duration{}
	for _, a := range w.actors {
		if a.open.count > 0 {
			w.count(a, w.now)
		}
		for _, one := range a.spans {
			if a.tid != 0 && one.place == a.of.runnable() {
				runnable[a.of] += one.to - one.from
			}
		}
	}
	for p, sampled := range runnable {
		s.onCPU[p] = min(1, float64(p.used)/float64(max(sampled, 1)))
	}
	for _, a := range w.actors {
		s.addActor(a)
		a.spans = nil
	}
	for one, seconds := range s.parts {
		w.addPart(one, seconds)
	}
	for id, threads := range s.threads {
		w.rows[id].threads = max(w.rows[id].threads, int(math.Round(threads)))
	}
	w.addStalls(s.stalls)
	w.forget()
}

// forget drops what has ended, and lets later looks outweigh those so far.
func (w *Watch) forget() {
	maps.DeleteFunc(w.actors, func(_ actorID, a *actor) bool { return a.gone })
	maps.DeleteFunc(w.processes, func(_ int, p *process) bool { return p.gone })
	for _, p := range w.processes {
		p.used, p.throttled = 0, 0
	}
	if len(w.places) >= maxPlaces || len(w.meanings) >= maxMeanings {
		clear(w.places)
		clear(w.meanings)
	}
	for _, p := range w.places {
		p.looks /= 2
		for _, v := range []votes{p.short, p.long, p.doubtful} {
			for m := range v {
				v[m] /= 2
			}
		}
	}
	w.spans, w.settled = 0, w.now
}

// meaningsOf calls each with the meanings of a span, and the part of it that each has. It has none if no look has been there.
func (s *settlement) meaningsOf(a *actor, one *span, each func(*meaning, float64)) (found bool) {
	runs := one.place == a.of.runnable()
	if one.sight != nil && !runs {
		each(one.sight.meaning, 1)
		return true
	}
	all, sum := s.places[one.place].votesFor(one.long && !runs), 0.0
	for _, weight := range all {
		sum += weight
	}
	if sum == 0 && runs {
		if s.running[a.of] == nil {
			s.running[a.of] = &meaning{Meaning: Meaning{Use: diagnose.Running, Step: a.of.step("running")}}
		}
		all, sum = votes{s.running[a.of]: 1}, 1
	}
	for m, weight := range all {
		if weight > 0 {
			each(m, weight/sum)
		}
	}
	return sum > 0
}

func (p *process) step(doing string) evidence.WatchStep {
	return evidence.WatchStep{PID: p.pid, Name: text.Escape(cmp.Or(p.program, p.name)), Doing: doing, Kind: evidence.KindRunning}
}

func (s *settlement) addActor(a *actor) {
	const nearlyAll = 0.9
	type wait struct {
		doing string
		place evidence.SourceFrame
	}
	in, lifetime := map[wait]float64{}, 0.0
	for i := range a.spans {
		seconds := (a.spans[i].to - a.spans[i].from).Seconds()
		lifetime += seconds
		s.meaningsOf(a, &a.spans[i], func(m *meaning, share float64) {
			in[wait{m.Step.Doing, m.Step.Place}] += seconds * share
			a.worker = a.worker || m.Use == diagnose.Ready && a.tid != 0
		})
	}
	classes := map[*meaning]evidence.TimeClass{}
	classOf := func(m *meaning) evidence.TimeClass {
		if classes[m] == "" {
			classes[m] = m.class(a, in[wait{m.Step.Doing, m.Step.Place}] >= nearlyAll*min(s.length, (s.now-a.of.since).Seconds()))
		}
		return classes[m]
	}
	own, rest := map[part]float64{}, 0.0
	for i := range a.spans {
		one := &a.spans[i]
		add := func(m *meaning, class evidence.TimeClass, share float64) {
			seconds := (one.to - one.from).Seconds() * float64(one.count) * share
			if s.addTime(one, class, share); class == evidence.TimeRest {
				rest += seconds
			} else if class != evidence.TimeUnseen && seconds > 0 {
				own[part{m, class}] += seconds
			}
		}
		found := s.meaningsOf(a, one, func(m *meaning, share float64) {
			if class := classOf(m); a.tid != 0 && one.place == a.of.runnable() {
				s.divideRunnable(a.of, m, class, share, add)
			} else {
				add(m, class, share)
			}
		})
		if !found && s.WholeHost && !a.moved {
			add(nil, evidence.TimeRest, 1)
		} else if !found {
			add(nil, evidence.TimeUnseen, 1)
		}
		if one.stall != nil {
			s.judgeStall(a, one, classOf)
		}
	}
	rows := map[rowID]bool{}
	for one, seconds := range own {
		s.parts[one] += seconds
		if id := rowOf(one.class, one.Step); a.tid != 0 && !rows[id] && s.row(id, one.Step) != nil {
			rows[id] = true
			s.threads[id] += lifetime / max(s.length, lifetime)
			s.rows[id].busy, s.rows[id].lifetime = s.rows[id].busy+lifetime-rest, s.rows[id].lifetime+lifetime
		}
	}
}

// divideRunnable parts time on a CPU from that in the run queue, by the CPU time that the process was charged.
func (s *settlement) divideRunnable(p *process, m *meaning, class evidence.TimeClass, share float64, add func(*meaning, evidence.TimeClass, float64)) {
	if class != evidence.TimeGC {
		class = evidence.TimeCPU
	}
	add(m, class, share*s.onCPU[p])
	held, throttled := share*(1-s.onCPU[p]), min(1, p.throttled.Seconds()/max(s.length, 1e-3))
	named := func(doing string, kind evidence.WaitKind) *meaning {
		step := evidence.WatchStep{PID: m.Step.PID, Name: m.Step.Name, Doing: doing, Kind: kind}
		return s.intern(&Meaning{Use: diagnose.Running, Step: step}, actorID{})
	}
	if queued := named("in the run queue", evidence.KindRunning); queued != nil {
		add(queued, evidence.TimeRunQueue, held*(1-throttled))
	}
	if throttled > 0 {
		if limited := named("throttled by a CPU quota", evidence.KindCPUThrottle); limited != nil {
			add(limited, evidence.TimeThrottled, held*throttled)
		}
	}
}

// class says what the time in a wait is to an actor. steady says that the actor does hardly anything else.
func (m *meaning) class(a *actor, steady bool) evidence.TimeClass {
	if m.Garbage {
		return evidence.TimeGC
	}
	switch m.Use {
	case diagnose.Unseen:
		return evidence.TimeUnseen
	case diagnose.Running:
		if a.tid == 0 {
			return evidence.TimeRunQueue
		}
		return evidence.TimeCPU
	case diagnose.Blocked:
		if slices.Contains([]evidence.WaitKind{evidence.KindBlockIO, evidence.KindWriteback, evidence.KindNFS, evidence.KindFUSE}, m.Step.Kind) {
			return evidence.TimeIO
		}
		return evidence.TimeWait
	case diagnose.Asking:
		if !steady || a.moved {
			return evidence.TimeWait
		}
	case diagnose.Pausing:
		if m.Serving && (a.worker || m.Alone || m.Matched && (m.several && a.moved || !steady)) {
			return evidence.TimeWait
		} else if !steady {
			return evidence.TimePause
		}
	case diagnose.Parked:
		if m.Serving && a.worker && !steady {
			return evidence.TimeWait
		}
	case diagnose.Resting, diagnose.Ready:
	}
	return evidence.TimeRest
}

// addTime adds a part of a span to the totals and the timeline.
func (w *Watch) addTime(one *span, class evidence.TimeClass, share float64) {
	share *= float64(one.count)
	if w.total[class] += (one.to - one.from).Seconds() * share; class == evidence.TimeRest || share == 0 {
		return
	}
	const mostSteps = 128 // a watch that overruns its length adds to the last
	for at := max(one.from, w.began); at < one.to; {
		i := int((at - w.began) / w.step)
		end := min(one.to, w.began+time.Duration(i+1)*w.step)
		for i = min(i, mostSteps-1); len(w.timeline) <= i; {
			w.timeline = append(w.timeline, map[evidence.TimeClass]float64{})
		}
		w.timeline[i][class] += (end - at).Seconds() * share
		at = end
	}
}

// row returns a row, or nil if there are too many.
func (w *Watch) row(id rowID, step evidence.WatchStep) *row {
	if w.rows[id] == nil && len(w.rows) < maxRows {
		step.Place, step.Stack = id.place, nil
		w.rows[id] = &row{step: step, stacks: map[uint64]*rowStack{}}
	}
	return w.rows[id]
}

func (w *Watch) addPart(one part, seconds float64) {
	r := w.row(rowOf(one.class, one.Step), one.Step)
	if r == nil {
		return
	}
	r.seconds += seconds
	id := w.stackID(one.Step.Stack)
	if r.stacks[id] == nil && len(r.stacks) < maxRowStacks && len(one.Step.Stack) > 0 {
		r.stacks[id] = &rowStack{frames: one.Step.Stack}
	}
	if stack := r.stacks[id]; stack != nil {
		stack.seconds += seconds
	}
	sum := one.chains.sum()
	for _, c := range one.chains {
		r.chains.add(c.steps, seconds*c.weight/sum)
	}
}

func (c chains) sum() (sum float64) {
	for _, one := range c {
		sum += one.weight
	}
	return sum
}
