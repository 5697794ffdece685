package surfaces

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// maxProcesses is the kernel's own PID_MAX_LIMIT.
	maxProcesses = 1 << 22
	// maxSweepStalls caps the processes that may each cost a pass over the host one timeout.
	maxSweepStalls = 3
)

// sweepRequest is a pass over processes, in order of PID.
type sweepRequest[Options any] struct {
	Only    []int // nil is every process
	After   int
	Options Options
}

// sweep runs a pass. When one process stalls its helper, it goes on with the next in a new one.
func sweep[Options, Rec any](ctx context.Context, r *Reader, job helper.Job[sweepRequest[Options], Rec], surface string,
	request sweepRequest[Options], receiver func() func(Rec), skipped func(pid int),
) observe.Outcome {
	outcome := observe.OK
	for stalls := 1; ; stalls++ {
		result := ask(ctx, r, nil, 0, job, helper.Call[sweepRequest[Options], Rec]{Surface: surface, Request: request, Each: receiver()})
		skippable := result.Lost && result.Step.PID > request.After
		if skippable {
			skipped(result.Step.PID)
			result.Detail = fmt.Sprintf("PID %d: %s", result.Step.PID, result.Detail)
		}
		outcome = worse(outcome, result.Outcome)
		if !skippable {
			return outcome
		}
		if stalls == maxSweepStalls {
			outcome.Detail += fmt.Sprintf("; %d processes stalled, so those after PID %d were not read", stalls, result.Step.PID)
			return outcome
		}
		request.After = result.Step.PID
	}
}

// errEnough ends a pass early.
var errEnough = errors.New("enough")

// eachProcess is the helper's side of a pass. A process that ends meanwhile is no failure; other
// failures are counted, and the pass goes on.
func eachProcess[Options any](req sweepRequest[Options], begin func(helper.Step), visit func(dir procfile.Dir, pid int) error) error {
	pids, outcome := req.Only, observe.OK
	if pids == nil {
		var err error
		if pids, err = procfile.Root.Numbers("/proc", maxProcesses); err != nil {
			return err
		}
		if !slices.Contains(pids, 1) {
			outcome = observe.Fail(evidence.StatusPermissionDenied, "hidden", "/proc hides the processes of other users (hidepid)")
		}
	}
	failed := 0
	for _, pid := range pids {
		if pid <= req.After {
			continue
		}
		begin(helper.Step{PID: pid})
		dir, err := procfile.Root.Open("/proc/" + strconv.Itoa(pid))
		if err == nil {
			err = visit(dir, pid)
			dir.Close()
		}
		switch {
		case errors.Is(err, errEnough):
			return truncated(fmt.Sprintf("the pass reached its limit at PID %d", pid))
		case err != nil && !procfile.Gone(err):
			failed++
			outcome = worse(outcome, observe.OutcomeOf(fmt.Errorf("PID %d: %w", pid, err)))
		}
	}
	if failed > 1 {
		outcome.Detail += fmt.Sprintf(", and %d more processes", failed-1)
	}
	if outcome.IsOK() {
		return nil
	}
	return outcome
}
