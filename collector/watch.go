package collector

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/watch"
	"github.com/procwitness/procwitness/surfaces"
)

const (
	// DefaultWatch is how long a watch lasts, and the others are the bounds on that.
	DefaultWatch       = 10 * time.Second
	minWatch, maxWatch = 100 * time.Millisecond, 30 * 24 * time.Hour
	// One job of the sampler lasts at most sampleSlice, which bounds what it sends.
	sampleSlice = 30 * time.Second
	// maxSamplerFailures is how many may fail in a row.
	maxSamplerFailures = 3
)

func (r Request) validateWatch() error {
	switch {
	case r.Watch == 0:
	case r.Watch < minWatch || r.Watch > maxWatch:
		return invalid(fmt.Sprintf("a watch lasts from 100 ms to 30 days, not %v", r.Watch))
	case r.TID != 0 || r.Connection != "" || r.Peer != "":
		return invalid("a watch is of whole processes: give no thread, connection or peer")
	case r.Ptrace || r.Record != nil:
		return invalid("a watch takes neither ptrace nor a recording")
	}
	return nil
}

// watched is the processes that a request selects. Their descendants are watched with them.
type watched struct {
	pids           []int // none for the whole host
	selector, flag string
	name           string
}

func (j *job) findWatched(request Request) (watched, error) {
	if pid := max(request.PID, request.Tree); pid != 0 {
		pin, err := j.pin(pid, request.ExpectStartTicks)
		if pin == nil {
			return watched{}, err
		}
		defer pin.Close()
		return watched{[]int{pid}, fmt.Sprint("pid=", pid), fmt.Sprint(pid), fmt.Sprintf("%s (%d)", pin.Process.Name, pid)}, nil
	}
	if request.selectors() == 0 {
		return watched{selector: "host", name: "This host"}, nil
	}
	m, err := j.match(request)
	if err == nil && len(m.pids) == 0 {
		err = m.listed
	}
	return watched{m.pids, m.text, m.flag, m.flag}, err
}

// watch returns the bundle that says where the time of some processes went. The request's timeout applies to each look.
func (j *job) watch(ctx context.Context, request Request) (*evidence.Bundle, error) {
	a := j.newAssembly(j.host.Subject)
	target, err := j.findWatched(request)
	if err != nil {
		return nil, err
	}
	sums, looks := watch.New(request.Watch), j.newLooks()
	sums.WholeHost = len(target.pids) == 0
	engine := engineChoice{used: EngineProcfs, reason: "asked for"}
	if j.options.Engine != EngineProcfs {
		engine = engineChoice{used: EngineEBPF, reason: "cheaper for many samples"}
		looks.useEBPF = engine.try(func() observe.Outcome { return looks.lanes[0].reader.LoadEBPF(j.reading) })
	}
	var (
		samples      = make(chan []observe.Sample, 64)
		sampled      observe.Outcome
		samplerLeaks []evidence.LeakedHelper
	)
	go func() {
		defer close(samples)
		sampled, samplerLeaks = j.sample(ctx, surfaces.SampleOrder{PIDs: target.pids, For: request.Watch, EBPF: looks.useEBPF}, samples)
	}()
	// A look that is under way when the time is up has a moment to end.
	looking, cancel := context.WithTimeout(ctx, request.Watch+time.Second)
	defer cancel()
	j.sumUp(looking, sums, looks, samples, request.Watch)
	a.addLeaks(append(looks.close(), samplerLeaks...))

	facts, now := sums.Finish(), surfaces.Now()
	facts.StartedAt = time.Unix(0, int64(now.Wall-now.Monotonic+cmp.Or(sums.Began(), now.Monotonic))).UTC()
	reading := observe.Reading{ID: evidence.WatchSurface, Source: "samples of threads, and the wait graph", Outcome: sampled, Duration: time.Since(a.bundle.StartedAt)}
	if facts.Samples == 0 && sampled.IsOK() {
		reading.Outcome = observe.Ended(ctx)
	}
	observe.SetFacts(&reading, facts)
	a.addSurface(reading)
	for _, gap := range looks.gaps {
		a.addSurface(gap)
	}
	engine.record(a)
	a.setUniverse("watch "+target.selector, countIf(reading.Outcome, facts.Processes), facts.Processes, reading.Outcome, evidence.WatchSurface)
	j.noteLimits(a)
	a.finish()
	kind, summary := watch.Summary(&facts, text.Escape(target.name))
	explain.ConcludeWith(kind, "", "procwitness watch "+target.flag, a.bundle)
	a.bundle.Diagnosis.Summary += summary
	return a.bundle, nil
}

// sample keeps the sampler going until the time is up or nothing is left to sample. An interrupt is no failure.
func (j *job) sample(ctx context.Context, order surfaces.SampleOrder, out chan<- []observe.Sample) (outcome observe.Outcome, leaks []evidence.LeakedHelper) {
	session, reader := j.newQuietReader()
	defer func() { leaks = append(leaks, session.Close()...) }()
	end, ofHost := time.Now().Add(order.For), len(order.PIDs) == 0
	for failures, left := 0, true; time.Until(end) > 0 && left && failures < maxSamplerFailures; failures++ {
		order.For = min(time.Until(end), sampleSlice)
		session.Renew(max(j.options.SurfaceTimeout, DefaultSurfaceTimeout)*2, time.Now().Add(order.For+j.options.Timeout))
		outcome = reader.Sample(ctx, order, func(samples []observe.Sample) {
			for _, s := range samples {
				if failures, left = -1, ofHost || len(s.Threads) > 0; !ofHost && s.Processes != nil {
					order.PIDs = order.PIDs[:0:0]
					for _, p := range s.Processes {
						order.PIDs = append(order.PIDs, p.PID)
					}
				}
			}
			out <- samples
		})
		if ctx.Err() != nil {
			return observe.OK, leaks
		} else if !outcome.IsOK() {
			leaks = append(leaks, session.Close()...)
		}
	}
	return outcome, leaks
}

// sumUp takes the samples, and between them the looks that they call for.
func (j *job) sumUp(ctx context.Context, sums *watch.Watch, looks *looks, samples <-chan []observe.Sample, length time.Duration) {
	began, timer := time.Now(), time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		var batch []observe.Sample
		open := true
		select {
		case batch, open = <-samples:
		case <-timer.C:
		}
		for _, s := range batch {
			sums.Add(s)
		}
		if !open {
			return
		}
		if len(samples) > 0 || ctx.Err() != nil {
			continue
		}
		j.options.Progress(fmt.Sprintf("samples, %.0f s left", max(0, length-time.Since(began)).Seconds()))
		order, wait := sums.Next(surfaces.Now().Monotonic)
		if order.PID != 0 {
			look, cost, first := looks.take(ctx, order, sums.Name(order.PID))
			if look != nil {
				sums.Learn(*look)
			}
			sums.Spent(order, cost, first)
		}
		timer.Reset(wait)
	}
}
