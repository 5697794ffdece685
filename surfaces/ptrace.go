package surfaces

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/pause"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// pausedCopy is all that is copied of a paused thread's stack: it is paused only once.
	pausedCopy = 128 << 10
	maxPaused  = maxCopyBytes / pausedCopy
	// stopWithin is how long a thread has to stop, which it does on its next way out of the kernel.
	stopWithin = 250 * time.Millisecond
)

type ptraceRequest struct {
	TIDs   []int
	Maps   []observe.Mapping
	Offset int64 // where in the scratch file to start
}

type pausedThread struct {
	Outcome observe.Outcome
	Regs    registers
	Copies  []copied
	Pause   time.Duration
}

type ptraceFacts struct {
	Paused     int   `json:"threads_paused"`
	MaxPauseUS int64 `json:"max_pause_us"`
}

// unwindRunning pauses each running thread for a copy of its stack, and unwinds after the last one
// has been let go.
func (r *Reader) unwindRunning(ctx context.Context, t *Target, b *binaries, scratch *os.File, running []*snapshot) {
	end := stopwatch(observe.Ptrace, "PTRACE_SEIZE")
	outcome := observe.Empty("no_running_thread")
	if len(running) > 0 {
		outcome = observe.OK
	}
	if len(running) > maxPaused {
		running, outcome = running[:maxPaused], truncated(fmt.Sprintf("only %d running threads were paused", maxPaused))
	}
	var (
		facts  ptraceFacts
		copies []*snapshot
	)
	settle := func(got pausedThread) {
		s := running[0]
		running = running[1:]
		if outcome = worse(outcome, got.Outcome); got.Pause > 0 {
			s.thread.PauseUS = max(1, got.Pause.Microseconds())
			facts.Paused, facts.MaxPauseUS = facts.Paused+1, max(facts.MaxPauseUS, s.thread.PauseUS)
		}
		if s.regs, s.pc, s.copies = got.Regs, got.Regs.unpack().PC, got.Copies; len(s.copies) > 0 {
			copies = append(copies, s)
		} else {
			s.fail(got.Outcome)
		}
	}
	for len(running) > 0 {
		request := ptraceRequest{Offset: int64(len(copies)) * pausedCopy, Maps: t.Maps}
		for _, s := range running {
			request.TIDs = append(request.TIDs, s.thread.TID)
		}
		result := helper.Result{Outcome: observe.Fail(evidence.StatusUnsupported, "self", "the collector does not pause itself")}
		if t.PID != os.Getpid() {
			result = ask(ctx, r, t, execLock|mmapLock, ptraceJob, helper.Call[ptraceRequest, pausedThread]{
				Surface: observe.Ptrace, Files: []*os.File{t.live, scratch}, Request: request,
				Each: func(got pausedThread) {
					if len(running) > 0 {
						settle(got)
					}
				},
			})
		}
		// A job that ends well but early has met a thread that would not stop, and has said so.
		for stuck := len(running) == len(request.TIDs); len(running) > 0 && (stuck || !result.IsOK()); {
			settle(pausedThread{Outcome: result.Outcome})
		}
	}
	reading := end(outcome)
	observe.SetFacts(&reading, facts)
	t.Readings.Put(reading)
	b.unwind(ctx, r, scratch, copies, func(*snapshot, unwound) {})
}

var ptraceJob = helper.Job[ptraceRequest, pausedThread]{Name: "ptrace", Risky: true, Run: func(req ptraceRequest, out *helper.Stream[pausedThread]) error {
	if !procfile.Native() {
		return errForeignProc()
	}
	mem, err := memory.Open(out.Dir(0))
	if err != nil {
		return err
	}
	buf := slices.Repeat([]byte{1}, pausedCopy) // written once, so that no page fault lengthens a pause
	for _, tid := range req.TIDs {
		out.Begin(helper.Step{TID: tid})
		var (
			got  pausedThread
			data []byte
		)
		took, err := pause.Thread(out.Dir(0), tid, stopWithin, func(regs unwind.Regs) {
			s := snapshot{sp: regs.SP(unwind.Native()), size: pausedCopy}
			got.Regs = pack(&regs)
			for _, one := range s.spans(req.Maps) {
				data = one.read(mem, buf)
				one.Len = len(data)
				got.Copies = []copied{{one, req.Offset}}
			}
		})
		if pause.Abandoned(err) {
			// Only the end of this helper takes back the request to stop.
			out.Send(pausedThread{Outcome: observe.OutcomeOf(err)})
			return nil
		}
		if got.Outcome, got.Pause = observe.OutcomeOf(err), took; err == nil && len(got.Copies) == 0 {
			got.Outcome = observe.Fail(evidence.StatusNotFound, "stack_unmapped", "the stack pointer is in no mapping")
		}
		if _, err := out.Files[1].WriteAt(data, req.Offset); err != nil {
			return observe.Fail(evidence.StatusSelfError, "no_scratch_space", err.Error())
		}
		if len(got.Copies) > 0 {
			req.Offset += pausedCopy
		}
		out.Send(got)
	}
	return nil
}}
