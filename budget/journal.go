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
	_, damaged := b.readJournal()
	state, err := b.State()
	state.JournalDamaged = damaged
	b.record()
	return state, err
}

// record writes the confirmed leaks to the journal. If it cannot, as on a full /run or behind a stopped
// process, the notes still describe them and the next caller tries again.
func (b *Budget) record() {
	ctx, cancel := context.WithTimeout(context.Background(), journalWait)
	defer cancel()
	var lock *os.File
	if poll(ctx, func() (done bool, err error) {
		lock, err = b.tryLock("journal.lock")
		return lock != nil, err
	}) != nil {
		return
	}
	defer unlock(lock)
	state, err := b.look()
	dying := b.unconfirmed(state.Leaked)
	leaks := slices.DeleteFunc(state.Leaked, func(l evidence.LeakedHelper) bool { return contains(dying, l) })
	recorded, damaged := b.readJournal()
	same := slices.EqualFunc(recorded, leaks, func(a, b evidence.LeakedHelper) bool { return a.Slot == b.Slot && a.PID == b.PID && a.At.Equal(b.At) })
	if err == nil && (damaged || !same) {
		_ = b.writeJournal(leaks)
	}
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
