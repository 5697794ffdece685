package watch

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
)

// phase is a part of the loop of a simulated thread.
type phase struct {
	function string
	place    uint64
	use      diagnose.Use
	length   time.Duration
}

// simulation is a process whose threads each go round a loop.
type simulation struct {
	threads [][]phase
	serving bool
	// blind leaves the looks without effect, as a refusal does.
	blind bool
}

// at returns where a thread is, and a number that changes with each wait.
func at(loop []phase, now time.Duration) (phase, uint64) {
	var round time.Duration
	for _, p := range loop {
		round += p.length
	}
	turn, left := uint64(now/round)*uint64(len(loop)), now%round
	for left >= loop[0].length {
		left, loop, turn = left-loop[0].length, loop[1:], turn+1
	}
	return loop[0], turn + 1
}

func (s simulation) run(length time.Duration) (*Watch, evidence.WatchFacts) {
	const pid, start = 7, time.Hour
	w, random := New(length), rand.New(rand.NewPCG(1, 2))
	for now := start; now < start+length; now += sampleGap/2 + time.Duration(random.Int64N(int64(sampleGap))) {
		sample, look := observe.Sample{At: now, Processes: []observe.SampledProcess{{PID: pid, Name: "shop"}}}, Look{PID: pid, At: now, Done: now}
		for i, loop := range s.threads {
			p, turn := at(loop, now)
			sample.Threads = append(sample.Threads, observe.PassThread{PID: pid, TID: int32(pid + i), State: 'S', Place: p.place, Switches: turn})
			m := &Meaning{Use: p.use, Serving: s.serving, Step: evidence.WatchStep{PID: pid, Name: "shop", Doing: "waiting", Place: evidence.SourceFrame{Function: p.function}}}
			if m.Step.Stack = []evidence.SourceFrame{m.Step.Place}; p.use == diagnose.Blocked {
				m.Chain = []evidence.WatchStep{{PID: 9, Name: "holder", Doing: "sleeping"}}
			}
			look.Sightings = append(look.Sightings, Sighting{TID: pid + i, Place: p.place, Turn: turn, Count: 1, Meaning: m})
		}
		w.Add(sample)
		if order, _ := w.Next(now); order.PID != 0 {
			if !s.blind {
				w.Learn(look)
			}
			w.Spent(order, time.Millisecond, false)
		}
	}
	return w, w.Finish()
}

const ms = time.Millisecond

func shareOf(f evidence.WatchFacts, function string, class evidence.TimeClass) (percent float64) {
	for _, r := range f.Rows {
		if r.Place.Function == function && r.Class == class {
			percent += 100 * float64(r.MS) / float64(f.DurationMS)
		}
	}
	return percent
}

func TestOnePlaceIsDividedAmongItsMeanings(t *testing.T) {
	// Looks are aimed at the long wait, which must not make it seem commoner than it is.
	_, f := simulation{threads: [][]phase{{
		{"slow", 5, diagnose.Blocked, 150 * ms}, {"quick", 5, diagnose.Blocked, 25 * ms}, {"idle", 5, diagnose.Ready, 25 * ms},
		{"quick", 5, diagnose.Blocked, 25 * ms}, {"idle", 5, diagnose.Ready, 25 * ms},
	}}}.run(3 * time.Minute)
	for function, want := range map[string]float64{"slow": 60, "quick": 20, "idle": 0} {
		if got := shareOf(f, function, evidence.TimeWait); math.Abs(got-want) > 5 {
			t.Errorf("%s has %.1f%%, want %.0f%%", function, got, want)
		}
	}
}

func TestWaitsThatEndTogetherAreOneStallWithAPeriod(t *testing.T) {
	loop := []phase{{"take", 4, diagnose.Ready, 750 * ms}, {"put", 5, diagnose.Blocked, 250 * ms}}
	_, f := simulation{threads: [][]phase{loop, loop, loop}}.run(10*time.Second + 500*ms)
	if len(f.StallGroups) != 1 || f.StallCount != 10 || math.Abs(float64(f.StallGroups[0].PeriodMS-1000)) > 20 {
		t.Fatalf("got %d stalls in %+v", f.StallCount, f.StallGroups)
	}
	for _, s := range f.Stalls {
		if s.Waiters != 3 || math.Abs(float64(s.LengthMS-250)) > 30 || len(f.Chain(s.Chain)) != 1 {
			t.Errorf("got %+v, want 3 waiters for 250 ms, with a holder", s)
		}
	}
}

func TestASleepIsLostOnlyInAWorkerWhoseClientsWait(t *testing.T) {
	worker := []phase{{"take", 4, diagnose.Ready, 100 * ms}, {"handle", 5, diagnose.Pausing, 300 * ms}}
	ticker := []phase{{"tick", 5, diagnose.Pausing, 500 * ms}}
	for _, serving := range []bool{false, true} {
		_, f := simulation{threads: [][]phase{worker, ticker}, serving: serving}.run(time.Minute)
		if lost := shareOf(f, "handle", evidence.TimeWait); lost > 50 != serving || f.Healthy == serving || shareOf(f, "tick", evidence.TimeWait) > 0 {
			t.Errorf("with clients %v: healthy is %v, with the rows %+v", serving, f.Healthy, f.Rows)
		}
	}
}

func TestWhatWasNotSeenIsNeverHealth(t *testing.T) {
	_, f := simulation{threads: [][]phase{{{"put", 5, diagnose.Blocked, time.Second}}}, blind: true}.run(5 * time.Second)
	if kind, summary := Summary(&f, "shop"); f.Healthy || describe.UnseenPercent(&f) != 100 || kind != evidence.KindUnclassified || !strings.HasPrefix(summary, "Cannot tell") {
		t.Errorf("got %s: %s", kind, summary)
	}
}

func TestALongWatchStaysBounded(t *testing.T) {
	w, f := simulation{threads: [][]phase{{{"take", 4, diagnose.Ready, 50 * ms}, {"put", 5, diagnose.Blocked, 150 * ms}}}}.run(30 * time.Minute)
	if len(f.Stalls) != maxStalls || f.StallCount < 8000 || len(f.Timeline) > 128 || len(f.Chains) != 1 || len(w.meanings) > 2 {
		t.Errorf("%d of %d stalls, %d steps, %d chains, %d meanings", len(f.Stalls), f.StallCount, len(f.Timeline), len(f.Chains), len(w.meanings))
	}
	if sum := f.ActiveMS + f.RestMS + f.UnseenMS; math.Abs(float64(sum-f.DurationMS)) > 10 {
		t.Errorf("the time adds up to %d of %d ms", sum, f.DurationMS)
	}
}
