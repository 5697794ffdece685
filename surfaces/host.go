package surfaces

import (
	"context"

	"github.com/procwitness/procwitness/internal/observe"
)

// Host starts on the surfaces of the host, and returns the function that waits for them and adds them
// to a world. They run beside the other reads if a slot is free: /proc/locks spends most of its time
// waiting for an RCU grace period.
func (r *Reader) Host(ctx context.Context) (finish func(*observe.World)) {
	var host observe.World
	read := func(r *Reader) {
		r.Locks(ctx, &host)
		r.pressure(ctx, &host)
		r.kernelLog(ctx, &host)
	}
	wait := func() { read(r) }
	if session := r.session.Beside(ctx); session != nil {
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer session.Rest()
			read(NewReader(session, r.host, r.program, func(string) {}))
		}()
		wait = func() {
			r.doing(observe.Locks)
			<-done
		}
	}
	return func(w *observe.World) {
		wait()
		w.Locks, w.KernelLog = host.Locks, host.KernelLog
		w.Readings = append(w.Readings, host.Readings...)
	}
}
