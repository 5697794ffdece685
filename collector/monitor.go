package collector

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// The helper of the passes is kept from one to the next, if the leak budget has at least this many slots.
const slotsToKeepOne = 8

// monitorHost does the reading for the daemon's monitor.
type monitorHost struct {
	collector *Collector
	options   func() Options

	// These serve the passes.
	session *helper.Session
	reader  *surfaces.Reader
	helper  atomic.Int64 // its PID
}

// close ends the helper of the passes.
func (h *monitorHost) close() {
	if h.session != nil {
		h.session.Close()
	}
}

// inPass runs one of the reads that come every second.
func (h *monitorHost) inPass(ctx context.Context, read func(context.Context, Options)) error {
	options := h.options().withDefaults()
	if h.session == nil {
		j, err := h.collector.begin(ctx, options)
		if err != nil {
			return err
		}
		j.cancel()
		h.session, h.reader = j.newReader()
		h.session.Spare = nil // it keeps a helper of its own
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	h.session.Renew(options.SurfaceTimeout, time.Now().Add(options.Timeout+time.Second))
	if read(ctx, options); h.collector.config.LeakBudget < slotsToKeepOne {
		h.session.Close()
	}
	h.helper.Store(int64(h.session.Helper()))
	return nil
}

// Pass implements monitor.Host.
func (h *monitorHost) Pass(ctx context.Context, into *observe.Pass) {
	if err := h.inPass(ctx, func(ctx context.Context, o Options) { h.reader.Pass(ctx, o.Engine != EngineProcfs, into) }); err != nil {
		*into = observe.Pass{Reading: observe.Reading{Outcome: observe.OutcomeOf(err)}}
	}
}

// Sockets implements monitor.Host.
func (h *monitorHost) Sockets(ctx context.Context, of []int) (found []observe.SocketMark, through []int, outcome observe.Outcome) {
	var reading observe.Reading
	if err := h.inPass(ctx, func(ctx context.Context, _ Options) { found, through, reading = h.reader.HostSockets(ctx, 0, of) }); err != nil {
		return nil, nil, observe.OutcomeOf(err)
	}
	return found, through, reading.Outcome
}

// Owners implements monitor.Host.
func (h *monitorHost) Owners(ctx context.Context, sockets []observe.SocketMark) (owners map[uint64][]int) {
	_ = h.inPass(ctx, func(ctx context.Context, _ Options) { owners, _ = h.reader.Owners(ctx, sockets) }) // the pass has reported it
	return owners
}

// CPU implements monitor.Host.
func (h *monitorHost) CPU() (sum time.Duration) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage) // it fails only for another who
		sum += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return sum + h.collector.spare.CPUTime() + procfile.CPUTime(int(h.helper.Load())) // one that has ended counts as a child
}

// Follow implements monitor.Host.
func (h *monitorHost) Follow(party evidence.Party) (killed func() bool) {
	return identity.Follow(party.PID)
}
