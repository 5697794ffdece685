package budget

import (
	"context"
	"os"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// RefuseRead returns a *Refusal if a helper leaked in this read of this target. A leak that names
// its filesystems quarantines those instead, so the target's other files can still be read.
func (s State) RefuseRead(target evidence.Subject, surface string) error {
	return s.refuse(func(l evidence.LeakedHelper) bool {
		return len(l.Devices) == 0 && l.Surface == surface && l.Target.PID == target.PID && sameTicks(l.Target.StartTicks, target.StartTicks)
	})
}

func sameTicks(a, b *uint64) bool { return a == b || a != nil && b != nil && *a == *b }

// RefuseDevice returns a *Refusal if a helper leaked on a filesystem.
func (s State) RefuseDevice(device string) error {
	return s.refuse(func(l evidence.LeakedHelper) bool { return slices.Contains(l.Devices, device) })
}

func (s State) refuse(match func(evidence.LeakedHelper) bool) error {
	if i := slices.IndexFunc(s.Leaked, match); i >= 0 {
		return &Refusal{observe.ReasonQuarantined, s.Leaked[i : i+1]}
	}
	return nil
}

// Gate waits until no other read is in flight on a filesystem, and keeps others out until leave is
// called. If the read before it leaked, the error is a *Refusal.
//
// Gates are taken in order of device and before the slot, which rules out a deadlock.
func (b *Budget) Gate(ctx context.Context, device string) (leave func(), err error) {
	var gate *os.File
	err = poll(ctx, func() (done bool, err error) {
		if gate == nil {
			if gate, err = b.tryLock("gate-" + device); err != nil {
				return false, err
			}
		}
		state, err := b.State()
		if err != nil {
			return false, err
		}
		if err := state.RefuseDevice(device); err != nil {
			return false, err
		}
		// A collector that is being killed drops its gate a moment before its owner lock.
		inFlight := slices.ContainsFunc(state.Live, func(l evidence.LeakedHelper) bool { return slices.Contains(l.Devices, device) })
		return gate != nil && !inFlight, nil
	})
	if err != nil {
		if gate != nil {
			unlock(gate)
		}
		return nil, err
	}
	return func() { unlock(gate) }, nil
}
