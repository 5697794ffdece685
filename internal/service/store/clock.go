package store

import (
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// clock is the store's own time, by which bundles age. It follows the host's uptime, which no one can
// set, so it stands still only while the host is off.
type clock struct {
	Began time.Time `json:"began"`
	// It showed Time when the boot named Boot was UptimeNS old.
	Time     time.Time `json:"time"`
	Boot     string    `json:"boot"`
	UptimeNS int64     `json:"uptime_ns"`
}

// BootID names this boot of the host.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, boots look alike and bundles age later
	return strings.TrimSpace(string(id))
})

func uptime() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every supported kernel has this clock
	return now.Nano()
}

// advanced returns the clock as it stands now.
func (c clock) advanced() clock {
	now, since := uptime(), c.UptimeNS
	if c.Boot != BootID() {
		since = 0
	}
	return clock{Began: c.Began, Time: c.Time.Add(time.Duration(max(now-since, 0))), Boot: BootID(), UptimeNS: now}
}

// startClock is for a store that has no clock. It starts at the time of the newest bundle, because the
// host's clock cannot be trusted to say how long ago that was.
func startClock(records []*record) clock {
	start := time.Now().UTC()
	if len(records) > 0 {
		start = records[len(records)-1].storedBy(clock{Began: start})
	}
	return clock{Began: start, Time: start, Boot: BootID(), UptimeNS: uptime()}
}

// storedBy returns when a bundle was stored, by the store's clock.
func (r *record) storedBy(c clock) time.Time {
	switch {
	case !r.Clock.IsZero():
		return r.Clock
	case r.Entry.StoredAt.After(c.Began):
		return c.Began
	}
	return r.Entry.StoredAt
}
