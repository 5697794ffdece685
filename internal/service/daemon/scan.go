package daemon

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/collectorinternal"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/trigger"
)

// perRule is the time that the watchdog allows one rule's run.
const perRule = 3 * time.Second

// scanOrder asks for one run of the rules. It has no states if the last pass found no thread in theirs.
type scanOrder struct{ states string }

// scanClock says when the rules run. Only the monitor's goroutine uses it.
type scanClock struct{ ordered, listed time.Time }

// afterPass orders a run of the rules if one is due. When a thread first comes into one of their states, that is at once.
func (d *daemon) afterPass(clock *scanClock, look monitor.Look) {
	order, interval := scanOrder{d.triggers.States()}, d.config.Load().Scan.Interval.Duration-look.Next/2
	last := clock.listed
	if look.Outcome.IsOK() && order.states != "all" && !strings.ContainsAny(look.States, order.states) {
		order, last = scanOrder{}, clock.ordered
	}
	if time.Since(last) < interval {
		return
	}
	select {
	case d.scans <- order:
		if clock.ordered = time.Now(); order.states != "" {
			clock.listed = clock.ordered
		}
	default: // the one before is still waiting for its turn
	}
}

// runScans runs the rules beside the passes, as a list of threads or a slow rule must not delay those.
func (d *daemon) runScans(ctx context.Context) {
	var missing uint64
	var idle idleMemory
	for {
		select {
		case <-ctx.Done():
			return
		case order := <-d.scans:
			c := d.config.Load()
			d.setScanDue(time.Now().Add(c.Collect.Timeout.Duration + time.Duration(len(c.Rules))*perRule))
			if now := d.store.Stats().Missing; now > missing {
				missing = now
				d.triggers.Recapture()
				d.episodes.Recapture(d.store.Has)
			}
			d.scan(ctx, c, order)
			d.checkBudget()
			idle.release()
			d.setScanDue(time.Time{})
		}
	}
}

func (d *daemon) setScanDue(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.scanDue = at
}

// idleMemory gives back the heap of a large collection, which Go keeps for minutes while the host may need it.
type idleMemory struct{ seen, released uint64 }

// release does so once the work is over: much has been allocated since the last time, and little since the last call.
func (m *idleMemory) release() {
	const much, little = 24 << 20, 6 << 20
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	now := sample[0].Value.Uint64()
	if now-m.seen < little && now-m.released > much {
		m.released = now
		runtime.GC() // pools are emptied by the second collection
		debug.FreeOSMemory()
	}
	m.seen = now
}

func (d *daemon) scan(ctx context.Context, c *config.Config, order scanOrder) {
	began, listed := time.Now(), monitor.ThreadList{Status: evidence.StatusOK}
	var err error
	if order.states != "" {
		listed, err = collectorinternal.ListThreads(ctx, d.collector, collector.ScanRequest{Options: c.Collect.Options(), States: order.states})
	}
	if ctx.Err() != nil {
		return
	}
	problem := err
	if err == nil {
		// The store's writer is uninterruptible on a frozen disk, which the store reports by itself.
		self := os.Getpid()
		listed.Samples = slices.DeleteFunc(listed.Samples, func(s monitor.Sample) bool { return s.PID == self })
		d.triggers.Observe(ctx, time.Now(), listed)
		if listed.Status != evidence.StatusOK {
			problem = fmt.Errorf("%s: %s", listed.Status, listed.Reason)
		}
	}
	d.metrics.Scan(time.Since(began), listed.Status, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	if problem != nil && d.scanErr == nil {
		d.log.Warn("scans are missing threads", "error", problem)
	} else if problem == nil && d.scanErr != nil {
		d.log.Info("scans see every thread again")
	}
	if d.scanErr = problem; err == nil {
		d.lastScan = time.Now().UTC()
	}
}

// checkBudget notes when leaked helpers have used up the slots for reading binaries.
func (d *daemon) checkBudget() {
	leaks, err := d.collector.Leaks()
	if err == nil && len(leaks.Leaked) >= leaks.Budget/2 {
		err = fmt.Errorf("%d of %d helpers have leaked, so bundles lack stacks; see 'procwitness leaks'",
			len(leaks.Leaked), leaks.Budget)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.budgetErr = err
}

// capture carries out a rule's order, and shares the bundle with the episode of its process.
func (d *daemon) capture(ctx context.Context, order trigger.Order) (trigger.Result, error) {
	result, err := d.collect(ctx, order)
	if err == nil && ctx.Err() == nil && result.StoreErr == nil && result.Bundle != "" && order.PID != 0 {
		d.episodes.Offer(time.Now(), episode.Process{PID: order.PID, StartTicks: order.StartTicks}, result.Bundle)
	}
	return result, err
}

// collect takes none of the API's slots, so clients cannot starve it.
func (d *daemon) collect(ctx context.Context, order trigger.Order) (trigger.Result, error) {
	options := d.config.Load().Collect.Options()
	plan := request.Plan{Request: collector.Request{Options: options, PID: order.PID, ExpectStartTicks: &order.StartTicks}}
	if order.States != "" {
		plan = request.ForScan(collector.ScanRequest{Options: options, States: order.States})
	}
	got, err := d.recorder.Run(ctx, recorder.Job{Plan: plan, Origin: "rule:" + order.Rule, Rank: memory.Rule, Prepare: order.Keep})
	return resultOf(got), err
}

func resultOf(got recorder.Result) trigger.Result {
	result := trigger.Result{StoreErr: got.StoreErr, Stored: got.Writes.Result}
	if len(got.IDs) > 0 {
		result.Bundle = got.IDs[0]
	}
	return result
}
