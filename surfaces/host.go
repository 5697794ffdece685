package surfaces

import (
	"context"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

// Host starts on the surfaces of the host, and returns the function that waits for them and adds them
// to a world. They run beside the other reads if a slot is free: /proc/locks spends most of its time
// waiting for an RCU grace period.
func (r *Reader) Host(ctx context.Context) (finish func(*observe.World)) {
	var host observe.World
	wait := r.session.Beside(ctx, func(session *helper.Session) {
		reader := NewReader(session, r.host, r.program, func(string) {})
		reader.Locks(ctx, &host)
		reader.pressure(ctx, &host)
		reader.kernelLog(ctx, &host)
	})
	return func(w *observe.World) {
		r.doing(observe.Locks)
		wait()
		w.Locks, w.KernelLog = host.Locks, host.KernelLog
		w.Readings = append(w.Readings, host.Readings...)
	}
}
