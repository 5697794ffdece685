package daemon

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/trigger"
	"github.com/procwitness/procwitness/internal/watch"
)

// perRule is the time that the watchdog allows one rule's run.
const perRule = 3 * time.Second

func (d *daemon) scanLoop(ctx context.Context) {
	var seen, released, missing uint64
	for ctx.Err() == nil {
		c := d.config.Load()
		d.mu.Lock()
		d.scanDue = time.Now().Add(c.Collect.Timeout.Duration + time.Duration(len(c.Rules))*perRule + c.Scan.Interval.Duration)
		d.mu.Unlock()
		if now := d.store.Stats().Missing; now > missing {
			missing = now
			d.triggers.Recapture()
			d.episodes.Recapture(d.store.Has)
		}
		d.scan(ctx, c)
		d.checkBudget()

		// Go keeps the heap of a large collection for minutes, and the host may need it now.
		ended := d.recorder.Ended()
		if ended == seen && ended != released {
			released = ended
			runtime.GC() // pools are emptied by the second collection
			debug.FreeOSMemory()
		}
		seen = ended

		select {
		case <-time.After(c.Scan.Interval.Duration):
		case <-d.reloaded:
		case <-ctx.Done():
		}
	}
}

func (d *daemon) scan(ctx context.Context, c *config.Config) {
	began := time.Now()
	listed, err := d.listThreads(ctx, c)
	if ctx.Err() != nil {
		return
	}
	problem := err
	if err == nil {
		// The store's writer is uninterruptible on a frozen disk, which the store reports by itself.
		self := os.Getpid()
		listed.Samples = slices.DeleteFunc(listed.Samples, func(s watch.Sample) bool { return s.PID == self })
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

func (d *daemon) listThreads(ctx context.Context, c *config.Config) (watch.ThreadList, error) {
	states := d.triggers.States()
	if d.nothingToScan(c, states) {
		return watch.ThreadList{Status: evidence.StatusOK}, nil
	}
	return d.collector.ListThreads(ctx, collector.ScanRequest{Options: c.Collect.Options(), States: states})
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
	result := trigger.Result{StoreErr: got.StoreErr, Stored: got.Writes.Result}
	if len(got.IDs) > 0 {
		result.Bundle = got.IDs[0]
	}
	return result, err
}
