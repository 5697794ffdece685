package helper

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/procwitness/procwitness/budget"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Session runs the jobs of one collection, one at a time. They share a helper until one stalls.
type Session struct {
	budget   *budget.Budget
	patience time.Duration
	deadline time.Time

	child *process
	state budget.State // as of the last reservation

	shared *shared
}

// shared is common to a session and those that run beside it.
type shared struct {
	stopping sync.WaitGroup
	mu       sync.Mutex
	leaks    []evidence.LeakedHelper
}

// NewSession starts no helper yet. A read may make no progress for patience, and by the deadline
// every helper is reaped or written off.
func NewSession(b *budget.Budget, patience time.Duration, deadline time.Time) *Session {
	return &Session{budget: b, patience: patience, deadline: deadline, shared: &shared{}}
}

// Beside returns a session with a helper of its own, for jobs that run while s runs others. It
// returns nil if no slot is free right now, as waiting for one while s holds another could deadlock.
// The caller ends it with Rest.
func (s *Session) Beside(ctx context.Context) *Session {
	slot, _ := s.budget.TryReserve(false)
	if slot == nil {
		return nil
	}
	other := &Session{budget: s.budget, patience: s.patience, deadline: s.deadline, shared: s.shared}
	if other.start(ctx, slot, false) != nil {
		return nil
	}
	return other
}

// Rest gives up the session's helper and its slot. The next job starts another.
func (s *Session) Rest() {
	if child := s.child; child != nil {
		s.child = nil
		s.shared.stopping.Go(func() { s.stop(child) })
	}
}

// Close ends every helper, and returns the leaks that the session caused or was refused for.
func (s *Session) Close() []evidence.LeakedHelper {
	s.Rest()
	s.shared.stopping.Wait()
	return s.shared.leaks
}

// Admit clears filesystems for one risky job. It returns those that are ruled out, with the reason,
// and the function to call after the job. Where gated says so, the job is the only one in flight.
func (s *Session) Admit(ctx context.Context, gated map[string]bool) (refused map[string]observe.Outcome, leave func()) {
	s.Rest() // a read that waits holds no slot
	refused = map[string]observe.Outcome{}
	var leaves []func()
	devices := make([]string, 0, len(gated))
	for device := range gated {
		devices = append(devices, device)
	}
	slices.Sort(devices)
	state, stateErr := s.budget.State()
	for _, device := range devices {
		err := errors.Join(stateErr, state.RefuseDevice(device))
		if err == nil && gated[device] {
			var leave func()
			if leave, err = s.budget.Gate(ctx, device); err == nil {
				leaves = append(leaves, leave)
			}
		}
		if err != nil {
			refused[device] = s.refusal(err)
		}
	}
	return refused, func() {
		for _, leave := range leaves {
			leave()
		}
	}
}

// ready makes sure that the session has a helper fit for a job.
func (s *Session) ready(ctx context.Context, risky bool) error {
	if s.child != nil && !risky {
		return nil
	}
	s.Rest()
	slot, err := s.budget.Reserve(ctx, risky)
	if err != nil {
		return err
	}
	return s.start(ctx, slot, risky)
}

func (s *Session) start(ctx context.Context, slot *budget.Slot, risky bool) (err error) {
	if s.child, err = spawn(ctx, slot, risky, s.patience); err == nil {
		s.state, err = s.budget.State()
	}
	if err != nil {
		s.Rest()
	}
	return err
}

func (s *Session) stop(child *process) ending {
	end := child.stop(s.deadline)
	if end.leak != nil {
		s.remember(*end.leak)
	}
	return end
}

// refusal gives an error of the budget its status, and keeps the leaks that it points at.
func (s *Session) refusal(err error) observe.Outcome {
	if refusal, ok := errors.AsType[*budget.Refusal](err); ok {
		s.remember(refusal.Leaks...)
	}
	if outcome, ok := errors.AsType[observe.Outcome](err); ok {
		return outcome
	}
	return observe.Fail(evidence.StatusSelfError, "budget_unusable", "the leak budget cannot be used: "+err.Error())
}

func (s *Session) remember(leaks ...evidence.LeakedHelper) {
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	for _, leak := range leaks {
		// A leak whose description was lost has no identity to record. The refusal names its slot.
		if leak.PID != 0 && !slices.ContainsFunc(s.shared.leaks, func(l evidence.LeakedHelper) bool { return l.Slot == leak.Slot && l.PID == leak.PID }) {
			s.shared.leaks = append(s.shared.leaks, leak)
		}
	}
}
