package budget

import (
	"context"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

const orphanGrace = 250 * time.Millisecond

// State is what the slots hold at one moment.
type State struct {
	Live, Leaked []evidence.LeakedHelper
	// JournalDamaged is set by Reconcile if it could not read the journal.
	JournalDamaged bool
}

// State counts the held slots and describes each.
//
// The helper of a collector that has just been killed ends itself within moments, and is no leak. So
// State gives each one that is not yet known as a leak some time to go, once.
func (b *Budget) State() (State, error) {
	state, err := b.look()
	suspects := b.unconfirmed(state.Leaked)
	if err != nil || len(suspects) == 0 {
		return state, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), orphanGrace)
	defer cancel()
	_ = poll(ctx, func() (bool, error) { // those left at the end are the answer
		state, err = b.look()
		suspects = slices.DeleteFunc(suspects, func(l evidence.LeakedHelper) bool { return !contains(state.Leaked, l) })
		return len(suspects) == 0, err
	})
	for _, leak := range suspects {
		b.confirmed.Store(leak.Slot, leak.PID)
	}
	// Any that lost its collector during the wait has not had its time yet.
	newer := b.unconfirmed(state.Leaked)
	state.Live = append(state.Live, newer...)
	state.Leaked = slices.DeleteFunc(state.Leaked, func(l evidence.LeakedHelper) bool { return contains(newer, l) })
	if len(suspects) > 0 {
		b.record()
	}
	return state, err
}

func contains(leaks []evidence.LeakedHelper, leak evidence.LeakedHelper) bool {
	return slices.ContainsFunc(leaks, func(l evidence.LeakedHelper) bool { return l.Slot == leak.Slot && l.PID == leak.PID })
}

// unconfirmed returns the leaks that neither this program nor the journal knows to have lasted.
func (b *Budget) unconfirmed(leaks []evidence.LeakedHelper) []evidence.LeakedHelper {
	if len(leaks) == 0 {
		return nil
	}
	recorded, _ := b.readJournal()
	return slices.DeleteFunc(slices.Clone(leaks), func(l evidence.LeakedHelper) bool {
		pid, _ := b.confirmed.Load(l.Slot)
		return pid == l.PID || contains(recorded, l)
	})
}

// look takes every held slot without an owner for a leak. It takes no lock and writes nothing.
func (b *Budget) look() (State, error) {
	held, err := b.heldSlots()
	return b.describe(held), err
}

func (b *Budget) describe(held []string) State {
	var (
		state    State
		recorded []evidence.LeakedHelper
	)
	for _, name := range held {
		entry, noted := b.readNote(name)
		entry.Slot = name
		if b.locked(name + ownerSuffix) {
			state.Live = append(state.Live, entry)
			continue
		}
		// Slots are released before their owner lock, and taken after it. So one that was merely
		// released, or released and taken again, between the probes fails one of these.
		if !b.locked(name) || b.locked(name+ownerSuffix) {
			continue
		}
		if again, ok := b.readNote(name); ok != noted || again.PID != entry.PID {
			continue
		}
		if !noted {
			if recorded == nil {
				recorded, _ = b.readJournal()
			}
			entry = fromJournal(recorded, name)
		}
		state.Leaked = append(state.Leaked, entry)
	}
	return state
}

func fromJournal(recorded []evidence.LeakedHelper, slot string) evidence.LeakedHelper {
	if i := slices.IndexFunc(recorded, func(l evidence.LeakedHelper) bool { return l.Slot == slot }); i >= 0 {
		return recorded[i]
	}
	return evidence.LeakedHelper{
		Slot: slot, Surface: "unknown", Signal: "unknown", At: time.Unix(0, 0).UTC(),
		Target: evidence.Subject{Kind: evidence.SubjectHost},
	}
}
