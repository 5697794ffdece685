package monitor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// program is a process of one thread on a made-up host.
type program struct {
	parent, call int
	place        uint64
	ticks        bool // it runs between any two passes
	switches     uint64

	stuckSince time.Time
	tasks      []uint64 // its marks
	unreadable bool
	killed     bool
}

// fakeHost has a clock of CPU time, on which a pass and the reading of a process each cost something.
type fakeHost struct {
	mu                 sync.Mutex
	programs           map[int]*program
	passCost, readCost time.Duration
	held               bool // a culprit keeps its lock

	cpu         time.Duration
	passes      int
	reads       map[int]int
	quickChecks int
	causes      []Cause
	ended       []Cause
	bundles     int
}

func (h *fakeHost) with(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *fakeHost) spend(cost time.Duration) {
	time.Sleep(cost)
	h.with(func() { h.cpu += cost })
}

func (h *fakeHost) Pass(_ context.Context, into *observe.Pass) {
	h.spend(h.passCost)
	h.with(func() {
		h.passes++
		*into = observe.Pass{Reading: observe.Reading{Outcome: observe.OK}}
		for pid, p := range h.programs {
			if p.ticks {
				p.switches += 10
			}
			thread := observe.PassThread{PID: int32(pid), TID: int32(pid), State: 'S', Call: int16(p.call), Place: p.place, Switches: 1 + p.switches}
			if p.call == unix.SYS_FLOCK {
				thread.Marks = observe.MarkLocks
			}
			if !p.killed {
				into.Processes = append(into.Processes, observe.PassProcess{PID: int32(pid), PPID: int32(p.parent), StartTicks: 1})
				into.Threads = append(into.Threads, thread)
			}
		}
	})
}

func (h *fakeHost) Sockets(context.Context, []int) ([]observe.SocketMark, []int, observe.Outcome) {
	return nil, nil, observe.OK
}

func (h *fakeHost) Owners(context.Context, []observe.SocketMark) map[uint64][]int { return nil }

func (h *fakeHost) Read(_ context.Context, order Order) Report {
	h.spend(h.readCost * time.Duration(len(order.Suspects)))
	report := Report{Outcome: observe.OK, Results: map[int]Result{}, Bundles: map[string]*evidence.Bundle{}}
	h.with(func() {
		for _, suspect := range order.Suspects {
			p, id := h.programs[suspect.PID], fmt.Sprint(suspect.PID)
			result := Result{HasTasks: p.tasks != nil, Marks: slices.Clone(p.tasks)}
			switch {
			case order.Quick:
				h.quickChecks++
			case p.unreadable:
				result.Unread = "it is too large"
			case !p.stuckSince.IsZero():
				result.Waits, report.Bundles[id] = true, &evidence.Bundle{}
				report.Causes = append(report.Causes, evidence.Cause{
					ID: id, ForMS: time.Since(p.stuckSince).Milliseconds(), Waiters: []evidence.Party{{PID: suspect.PID, StartTicks: 1}},
				})
			}
			if report.Results[suspect.PID] = result; !order.Quick {
				h.reads[suspect.PID]++
			}
		}
	})
	return report
}

func (h *fakeHost) Check(_ context.Context, causes []evidence.Cause, _ func(int) bool) []Doubt {
	doubts := make([]Doubt, len(causes))
	h.with(func() {
		if h.held {
			doubts[0].State = Held
		}
	})
	return doubts
}

func (h *fakeHost) Follow(party evidence.Party) func() bool {
	return func() (killed bool) {
		h.with(func() { killed = h.programs[party.PID].killed })
		return killed
	}
}

func (h *fakeHost) CPU() (cpu time.Duration) {
	h.with(func() { cpu = h.cpu })
	return cpu
}

// The PIDs are above the kernel's limit, so that none is the test's own.
const (
	server = 5_000_000 + iota
	job
	crowd
)

// watch runs a test beside a monitor that has read a host with one idle server.
func watch(t *testing.T, test func(t *testing.T, h *fakeHost)) {
	synctest.Test(t, func(t *testing.T) {
		h := &fakeHost{
			programs: map[int]*program{server: {call: unix.SYS_FUTEX, place: 1}}, reads: map[int]int{}, passCost: time.Millisecond, readCost: 5 * time.Millisecond,
		}
		m := New(h, Users{
			Settings: func() Settings {
				return Settings{Interval: time.Second, Longest: 10 * time.Second, Causes: true, Stands: 2 * time.Second, Confirm: []time.Duration{2 * time.Second}}
			},
			Resume: func() []evidence.Cause { return nil }, Looked: func(Look) {},
			Found: func(found Findings) {
				h.with(func() {
					h.causes, h.ended = found.Causes, append(h.ended, found.Ended...)
					for _, cause := range found.Causes {
						if cause.Bundle != nil && h.bundles == 0 {
							h.bundles++
						}
					}
				})
			},
		})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go m.Run(ctx)
		after(5*time.Second + time.Second/3)
		test(t, h)
	})
}

func after(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// until returns how long it takes for something to come about.
func (h *fakeHost) until(t *testing.T, holds func() bool) time.Duration {
	t.Helper()
	began := time.Now()
	for ; !holds(); after(50 * time.Millisecond) {
		if time.Since(began) > time.Hour {
			t.Fatal("it did not come about within an hour")
		}
	}
	return time.Since(began)
}

func (h *fakeHost) hasCause() bool { return len(h.causes) > 0 }

func (h *fakeHost) start(pid int, p program) { h.with(func() { h.programs[pid] = &p }) }

func (h *fakeHost) blockJob() {
	h.start(job, program{call: unix.SYS_FLOCK, place: 7, stuckSince: time.Now()})
}

func TestAProcessThatHasNotRunIsReadOnce(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		if after(time.Hour); h.reads[server] != 1 || h.quickChecks != 0 || h.passes < 3600 {
			t.Errorf("%d readings, %d quickChecks, %d passes", h.reads[server], h.quickChecks, h.passes)
		}
	})
}

func TestAHangIsReportedWithItsBundleOnceItHasStood(t *testing.T) {
	for name, p := range map[string]program{
		"in a lock":                   {call: unix.SYS_FLOCK, place: 7},
		"in a new place":              {call: unix.SYS_READ, place: 7},
		"waking to time out in there": {call: unix.SYS_FUTEX, place: 7, ticks: true},
	} {
		watch(t, func(t *testing.T, h *fakeHost) {
			p.stuckSince = time.Now()
			h.start(server, p)
			if took := h.until(t, h.hasCause); took < 2*time.Second || took > 3*time.Second || h.bundles != 1 {
				t.Errorf("%s: after %v, with %d bundles", name, took, h.bundles)
			}
		})
	}
}

func TestAWaitThatEndsSoonIsNoCause(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		h.blockJob()
		after(1900 * time.Millisecond)
		h.start(job, program{call: unix.SYS_PPOLL, place: 8, switches: 1})
		if after(time.Minute); h.reads[job] == 0 || h.bundles > 0 || len(h.ended) > 0 {
			t.Errorf("%d readings, %d bundles: %+v", h.reads[job], h.bundles, h.ended)
		}
	})
}

func TestACauseThatStandsStillIsConfirmedWithoutReading(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		h.blockJob()
		if after(time.Hour); h.reads[job] != 1 || time.Since(h.causes[0].Seen) > time.Second {
			t.Errorf("%d readings: %+v", h.reads[job], h.causes)
		}
	})
}

func TestAHangInsideABusyProcessIsNoticedWithinAMinute(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		h.start(job, program{call: unix.SYS_FUTEX, place: 2, ticks: true, tasks: []uint64{3}})
		after(3 * time.Hour)
		if h.reads[job] > 3*6+1 {
			t.Errorf("while it was healthy it was read whole %d times", h.reads[job])
		}
		h.with(func() { h.programs[job].tasks, h.programs[job].stuckSince = []uint64{3, 5}, time.Now() })
		if took := h.until(t, h.hasCause); took > time.Minute {
			t.Error(took)
		}
	})
}

func TestACrowdOfIdleProcessesDelaysNoHangAndCostsLittle(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		for i := range 5000 {
			h.start(crowd+i, program{parent: server, call: unix.SYS_READ, place: 2})
		}
		odd := crowd + 3333
		h.start(odd, program{parent: server, call: unix.SYS_READ, place: 3, stuckSince: time.Now()})
		if took := h.until(t, h.hasCause); took > 3*time.Second {
			t.Errorf("the one that waits unlike its siblings took %v", took)
		}
		h.blockJob()
		if took := h.until(t, func() bool { return len(h.causes) == 2 }); took > 3*time.Second {
			t.Errorf("a lock took %v", took)
		}
		after(time.Minute)
		before, read := h.cpu, len(h.reads)
		if after(10 * time.Minute); h.cpu-before > 10*time.Minute/200 || len(h.reads) == read {
			t.Errorf("%v of CPU, and %d more processes were read", h.cpu-before, len(h.reads)-read)
		}
	})
}

func TestChangesThatKeepTurningOutHealthyAreReadLessOften(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		for i := range uint64(1200) {
			h.start(server, program{call: unix.SYS_READ, place: 100 + i, switches: i})
			after(3 * time.Second)
		}
		if n := h.reads[server]; n > 90 {
			t.Errorf("%d readings in an hour", n)
		}
		h.start(server, program{call: unix.SYS_READ, place: 7, stuckSince: time.Now()})
		if took := h.until(t, h.hasCause); took > time.Minute {
			t.Error(took)
		}
	})
}

func TestBusyNeighboursCostLittleAndDelayNoHang(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		h.with(func() { h.readCost = 100 * time.Millisecond })
		work := func(rounds uint64) {
			for round := range rounds {
				for i := range 30 {
					h.start(crowd+i, program{parent: crowd - i, call: unix.SYS_READ, place: uint64(time.Now().Unix()), switches: round})
				}
				after(3 * time.Second)
			}
		}
		work(150)
		before := h.cpu
		if work(1000); h.cpu-before > 3000*time.Second/100 {
			t.Errorf("waits that end by themselves took %v of CPU", h.cpu-before)
		}
		h.start(job, program{call: unix.SYS_READ, place: 7, stuckSince: time.Now()})
		if took := h.until(t, h.hasCause); took > 3*time.Second {
			t.Error(took)
		}
	})
}

func TestAPlaceIsKnownOnlyOnceItHasBeenRead(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		for i := range uint64(100) {
			h.start(server, program{call: unix.SYS_READ, place: 100 + i, switches: i})
			after(3 * time.Second)
		}
		h.start(server, program{call: unix.SYS_READ, place: 198, stuckSince: time.Now()})
		if took := h.until(t, h.hasCause); took > 20*time.Second {
			t.Error(took)
		}
	})
}

func TestCostlyPassesAreSpacedOut(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		h.with(func() { h.passCost = 20 * time.Millisecond })
		after(time.Minute)
		before := h.cpu
		if after(10 * time.Minute); h.cpu-before > 10*time.Minute/(passShare-20) {
			t.Error(h.cpu - before)
		}
	})
}

func TestACauseEndsOnlyOnEvidence(t *testing.T) {
	watch(t, func(t *testing.T, h *fakeHost) {
		h.start(job, program{call: unix.SYS_FUTEX, place: 7, ticks: true, stuckSince: time.Now()})
		h.until(t, h.hasCause)
		h.with(func() { h.programs[job].unreadable = true })
		if after(time.Hour); !h.hasCause() || h.causes[0].Doubt.State != Unread {
			t.Fatalf("it cannot be read: %+v", h.causes)
		}
		h.with(func() { h.programs[job].killed, h.held = true, true })
		if after(time.Hour); !h.hasCause() || h.causes[0].Doubt.State != Held {
			t.Fatalf("its culprit has not let go: %+v", h.causes)
		}
		h.with(func() { h.held = false })
		if took := h.until(t, func() bool { return len(h.ended) > 0 }); took > time.Minute || h.hasCause() || len(h.ended[0].Killed) != 1 {
			t.Errorf("after %v: %+v", took, h.ended)
		}
	})
}

func TestSourcesOfCapturesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		source := func(name string, owed int) Source {
			return func() func(context.Context) {
				if owed--; owed < 0 {
					return nil
				}
				order = append(order, name)
				return func(context.Context) { time.Sleep(time.Second) }
			}
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go NewCaptures().Run(ctx, 2, source("storm", 50), source("episode", 1))
		if after(time.Second / 2); len(order) != 2 || !slices.Contains(order, "episode") {
			t.Error(order)
		}
		if after(time.Minute); len(order) != 51 {
			t.Error(len(order))
		}
	})
}
