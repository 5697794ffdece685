package budget

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
)

const (
	journalName   = "journal.json"
	journalSchema = "procwitness.leaks/1"
	maxJournal    = 4 << 20
	// journalWait bounds the wait for the journal's lock, which a stopped process may hold.
	journalWait = 100 * time.Millisecond
)

type journal struct {
	Schema string                  `json:"schema"`
	Leaks  []evidence.LeakedHelper `json:"leaks"`
}

// State is what the slots hold at one moment.
type State struct {
	Live, Leaked []evidence.LeakedHelper
	// JournalDamaged says that the journal could not be read, and the slots alone were used.
	JournalDamaged bool
}

// State counts the held slots and describes each. It takes no lock and writes nothing.
func (b *Budget) State() (State, error) {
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
				recorded, state.JournalDamaged = b.readJournal()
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

func incomplete(l evidence.LeakedHelper) bool {
	return l.Surface == "" || l.Signal == "" || l.At.IsZero()
}

func (b *Budget) readJournal() (leaks []evidence.LeakedHelper, damaged bool) {
	data, err := b.dir.Read(journalName, nil, maxJournal)
	if errors.Is(err, unix.ENOENT) {
		return nil, false
	}
	var j journal
	if err != nil || json.Unmarshal(data, &j) != nil || j.Schema != journalSchema || slices.ContainsFunc(j.Leaks, incomplete) {
		return nil, true
	}
	return j.Leaks, false
}

// Reconcile is State, and also brings the journal in line with the slots: it gains the leaks of
// killed collectors, loses those whose slot is free again, and is rebuilt if it was damaged.
func (b *Budget) Reconcile() (State, error) {
	ctx, cancel := context.WithTimeout(context.Background(), journalWait)
	defer cancel()
	var lock *os.File
	// Without the lock the state is still right; only the writing is left to the next caller.
	_ = poll(ctx, func() (done bool, err error) {
		lock, err = b.tryLock("journal.lock")
		return lock != nil, err
	})
	if lock != nil {
		defer unlock(lock)
	}
	state, err := b.State()
	if err != nil {
		return state, err
	}
	recorded, damaged := b.readJournal()
	state.JournalDamaged = damaged
	same := slices.EqualFunc(recorded, state.Leaked, func(a, b evidence.LeakedHelper) bool {
		return a.Slot == b.Slot && a.PID == b.PID && a.At.Equal(b.At)
	})
	if lock != nil && (damaged || !same) {
		_ = b.writeJournal(state.Leaked) // on a full /run the notes still describe the leaks
	}
	return state, nil
}

func (b *Budget) writeJournal(leaks []evidence.LeakedHelper) error {
	data, err := json.Marshal(journal{journalSchema, leaks})
	if err != nil {
		return err
	}
	const draft = journalName + ".new"
	fd, err := b.dir.OpenFD(draft, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), draft)
	_, err = file.Write(append(data, '\n'))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return unix.Renameat(int(b.dir), draft, int(b.dir), journalName)
}
