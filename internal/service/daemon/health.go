package daemon

import (
	"context"
	"fmt"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/procwitness/procwitness/internal/service/server"
	"github.com/procwitness/procwitness/internal/version"
)

// stallAfter is how far past its deadline work must be to count as stuck, and not as slow on a sick host.
const stallAfter = 30 * time.Second

// stall says why the daemon is making no progress, or "". A stuck disk is not a stall: a restart
// would not mend it.
func (d *daemon) stall() string {
	d.mu.Lock()
	due, lookDue := d.scanDue, d.lookDue
	d.mu.Unlock()
	if late := time.Since(due); !due.IsZero() && late > stallAfter {
		return fmt.Sprintf("the scan is %v overdue", late.Round(time.Second))
	}
	if late := time.Since(lookDue); !lookDue.IsZero() && late > stallAfter {
		return fmt.Sprintf("the look for root causes is %v overdue", late.Round(time.Second))
	}
	if late := d.recorder.Overdue(); late > stallAfter {
		return fmt.Sprintf("a collection is %v past its deadline", late.Round(time.Second))
	}
	return ""
}

func (d *daemon) health() server.Health {
	if stall := d.stall(); stall != "" {
		return server.Health{Status: server.Stalled, Problems: []string{stall}}
	}
	h := server.Health{Status: server.Healthy, Version: version.String()}
	for _, p := range d.problems() {
		h.Status, h.Problems = server.Degraded, append(h.Problems, p.Text)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	h.LastScan = d.lastScan
	return h
}

// watchdogLoop feeds systemd's watchdog for as long as the daemon makes progress.
func (d *daemon) watchdogLoop(ctx context.Context) {
	limit, err := sd.SdWatchdogEnabled(false)
	if err != nil {
		d.log.Warn("the watchdog cannot be fed", "error", err)
	}
	if limit == 0 {
		return
	}
	for tick := time.Tick(limit / 4); ; {
		if stall := d.stall(); stall == "" {
			d.notify(sd.SdNotifyWatchdog)
		} else {
			d.log.Error("the watchdog is not being fed", "because", stall)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (d *daemon) notify(state string) {
	if _, err := sd.SdNotify(false, state); err != nil {
		d.log.Warn("systemd could not be told", "state", state, "error", err)
	}
}
