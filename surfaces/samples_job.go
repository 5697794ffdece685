package surfaces

import (
	"bytes"
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/perf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/loop"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// Fewer than fewestSamples show no loop.
	samplesWanted, fewestSamples = 16, 6
	// samplePeriod is not a round number, so that it does not keep step with a program's own timers.
	samplePeriod = 1973 * time.Microsecond
	// checkEvery is how often the samples are fetched, and each thread is checked for sleep.
	checkEvery = 4 * time.Millisecond
)

type samplesRequest struct {
	TIDs   []int // the first maxSampled get samples, and the rest only their counters
	Within time.Duration
}

// sampledThread is the window of one thread. Its Run has the counters, and nothing yet of the samples.
type sampledThread struct {
	TID     int
	Run     *observe.Run // nil if the counters could not be read
	Samples []sample
	// Why is the reason that it was not sampled, if there is one.
	Why    observe.Outcome
	Sleepy bool // it mostly slept, or ended asleep
	// Computes says that the samples fell in a small loop whose code changes what they do not show.
	Computes bool
}

type sample struct {
	Regs     registers
	Copy     copied
	InKernel bool
}

// threadCounters is what a thread has used in its life.
type threadCounters struct {
	at                     time.Time
	cpu                    time.Duration
	sleeps, ioBytes, reads uint64
}

// window follows one thread, inside the helper.
type window struct {
	sampledThread
	dir                    procfile.Dir
	sampler                *perf.Sampler
	first                  threadCounters
	firstErr               error
	checks, asleep, streak int
}

var samplesJob = helper.Job[samplesRequest, sampledThread]{Name: "samples", Heavy: true, Run: sampleThreads}

func sampleThreads(req samplesRequest, out *helper.Stream[sampledThread]) error {
	windows, began := make([]*window, len(req.TIDs)), time.Now()
	for i, tid := range req.TIDs {
		out.Begin(helper.Step{TID: tid})
		windows[i] = &window{sampledThread: sampledThread{TID: tid}, dir: out.Dir(0)}
		if i < maxSampled {
			windows[i].Why = windows[i].open(min(len(req.TIDs), maxSampled))
		}
	}
	for _, w := range windows {
		out.Begin(helper.Step{TID: w.TID})
		w.start()
	}
	scratch := &scratchWriter{file: out.Files[1]}
	for len(windows) > 0 {
		time.Sleep(checkEvery)
		late := time.Since(began) >= req.Within
		windows = slices.DeleteFunc(windows, func(w *window) bool {
			out.Begin(helper.Step{TID: w.TID})
			over := w.check(scratch) || late
			if over {
				out.Send(w.finish())
			}
			return over
		})
	}
	return nil
}

func (w *window) open(together int) observe.Outcome {
	unsupported := func(reason, detail string) observe.Outcome {
		return observe.Fail(evidence.StatusUnsupported, reason, detail)
	}
	if !procfile.Native() {
		return observe.OutcomeOf(errForeignProc())
	}
	var err error
	switch w.sampler, err = perf.Open(w.TID, samplePeriod, together); {
	case err == nil, errors.Is(err, unix.ESRCH):
		return observe.Outcome{}
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return unsupported("no_privilege", "perf is not allowed here, which needs CAP_PERFMON: "+err.Error())
	case errors.Is(err, perf.ErrNoBuffer):
		return unsupported("no_locked_memory", err.Error())
	}
	return unsupported("no_perf", "this kernel cannot sample a thread: "+err.Error())
}

func (w *window) start() {
	// perf goes by TID. That the pinned process has the thread now shows that it is the right one.
	w.first, w.firstErr = w.counters()
	if w.sampler != nil && (procfile.Gone(w.firstErr) && !w.dir.Has(w.path("")) || w.sampler.Start() != nil) {
		w.sampler.Close()
		w.sampler = nil
	}
}

func (w *window) path(name string) string { return "task/" + strconv.Itoa(w.TID) + "/" + name }

func (w *window) read(name string) ([]byte, error) {
	return w.dir.Read(w.path(name), nil, procfile.StatusLimit)
}

func (w *window) cpu() (time.Duration, error) {
	data, err := w.read("schedstat")
	if err != nil {
		return 0, err
	}
	first, _, _ := bytes.Cut(data, []byte(" "))
	nanos, err := strconv.ParseInt(string(first), 10, 64)
	if err == nil && nanos == 0 && !fillsSchedstat() {
		err = errors.New("this kernel does not fill in schedstat")
	}
	return time.Duration(nanos), err
}

// fillsSchedstat tells a thread that has had no CPU yet from a kernel that prints zeros for all, by one that has run.
var fillsSchedstat = sync.OnceValue(func() bool {
	data, err := os.ReadFile("/proc/self/schedstat")
	return err == nil && !bytes.HasPrefix(data, []byte("0 "))
})

func (w *window) status() (procfile.Status, error) {
	data, err := w.read("status")
	if err != nil {
		return procfile.Status{}, err
	}
	return procfile.ParseStatus(data)
}

func (w *window) counters() (threadCounters, error) {
	status, statusErr := w.status()
	data, _ := w.read("io") // it is refused to those who may not sample either
	io, _ := parseIO(data)
	cpu, err := w.cpu()
	return threadCounters{time.Now(), cpu, status.Sleeps, io.ReadChars + io.WriteChars, io.ReadCalls}, errors.Join(statusErr, err)
}

// check takes in what has happened, and reports whether the window is over.
func (w *window) check(scratch *scratchWriter) (over bool) {
	const fewestChecks, longStreak = 3, 8
	if w.sampler != nil {
		w.sampler.Drain(func(s perf.Sample) { w.keep(s, scratch) })
	}
	status, err := w.status()
	if err != nil || status.State == 'Z' || status.State == 'X' {
		return true
	}
	w.checks++
	if status.State == 'R' {
		w.streak = 0
	} else {
		w.asleep, w.streak = w.asleep+1, w.streak+1
	}
	w.Sleepy = 2*w.asleep > w.checks || w.streak >= fewestChecks
	switch {
	case w.checks >= fewestChecks && 4*w.asleep >= 3*w.checks, w.streak >= longStreak:
		return true
	case w.sampler != nil && w.Why.Status == "":
		return len(w.Samples) == samplesWanted
	}
	cpu, err := w.cpu()
	return err != nil || cpu-w.first.cpu >= samplesWanted*samplePeriod
}

func (w *window) keep(s perf.Sample, scratch *scratchWriter) {
	if s.Is32Bit {
		w.Why = outcome32Bit
	}
	if len(w.Samples) == samplesWanted || w.Why.Status != "" {
		return
	}
	piece, err := scratch.write(s.Regs.SP(unwind.Native()), s.Stack)
	if err != nil {
		w.Why = observe.Fail(evidence.StatusUnsupported, "no_scratch_space", err.Error())
		return
	}
	w.Samples = append(w.Samples, sample{pack(&s.Regs), piece, s.InKernel})
}

func (w *window) finish() sampledThread {
	if last, err := w.counters(); err == nil && w.firstErr == nil {
		length := last.at.Sub(w.first.at)
		w.Run = &observe.Run{
			// The count of CPU time moves in ticks, so it can be ahead of the clock.
			Window: length, CPU: min(last.cpu-w.first.cpu, length),
			Sleeps: last.sleeps - w.first.sleeps, IOBytes: last.ioBytes - min(w.first.ioBytes, last.ioBytes),
			Reads: last.reads - min(w.first.reads, last.reads),
		}
	}
	if w.sampler != nil {
		w.sampler.Close()
	}
	w.Computes = w.computes()
	return w.sampledThread
}

func (w *window) computes() bool {
	lowest, highest := extent(w.Samples)
	if len(w.Samples) < fewestSamples || highest-lowest > maxLoopBytes {
		return false
	}
	mem, err := memory.Open(w.dir)
	if err != nil {
		return false
	}
	defer mem.Close()
	// The page before the loop may not be in memory.
	for _, before := range []uint64{maxLoopBytes, min(maxLoopBytes, lowest%uint64(os.Getpagesize()))} {
		if code := mem.Read(lowest-before, make([]byte, before+2*maxLoopBytes), nil); len(code) > int(before) {
			return loop.Computes(unwind.Native(), code, int(before), int(before+highest-lowest))
		}
	}
	return false
}

// extent returns the lowest and the highest address at which samples fell.
func extent(samples []sample) (lowest, highest uint64) {
	lowest = math.MaxUint64
	for _, s := range samples {
		pc := s.Regs.unpack().PC
		lowest, highest = min(lowest, pc), max(highest, pc)
	}
	return lowest, highest
}

// scratchWriter appends copies of stacks to the scratch file.
type scratchWriter struct {
	file *os.File
	end  int64
}

func (s *scratchWriter) write(addr uint64, data []byte) (copied, error) {
	piece := copied{span{Addr: addr, Len: len(data)}, s.end}
	n, err := s.file.WriteAt(data, s.end)
	s.end += int64(n)
	return piece, err
}
