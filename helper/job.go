package helper

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
)

// maxJobBytes bounds what one job may send, and so the parent's memory.
const maxJobBytes = 256 << 20

// Job is work that runs in a helper. Req and Rec travel as gob.
type Job[Req, Rec any] struct {
	Name string
	// Risky marks the binaries and ptrace lanes. Such a job gets a helper from the smaller share of the
	// budget, which then runs no other.
	Risky bool
	// Heavy marks a job that loads eBPF, or starts threads. It takes megabytes at once, which cannot be checked as they
	// are taken, so it runs only in a helper and with that much to spare.
	Heavy bool
	// Run is the child's side.
	Run func(Req, *Stream[Rec]) error
}

// Step is one read within a job. Only Surface and Device mean anything to this package.
type Step struct {
	Surface  string
	PID, TID int
	Path     string
	Device   string // the filesystem that the read waits on
}

// Call is the parent's side of one run of a job.
type Call[Req, Rec any] struct {
	Target  evidence.Subject
	Surface string
	Devices []string // the gated filesystems that the job may touch
	Files   []*os.File
	Request Req
	Bulk    []byte // for Stream.Bulk
	// Resume is sent in place of Request, should the helper that In names still be there.
	Resume *Req
	In     int
	// Keep leaves a risky job's helper running for a while, to be resumed.
	Keep bool
	Each func(Rec) // called for each result as it arrives
	// EachBulk is given the data of each Stream.SendBulk, after the results that were sent before it. It must not keep it.
	EachBulk func([]byte)
}

// Result is how a job ended.
type Result struct {
	observe.Outcome
	// Lost says that the helper stalled or crashed in Step. The rest of the work may still succeed in
	// another one.
	Lost  bool
	Step  Step
	Files []*os.File // given by the job; the caller closes them
	// Helper names the helper that ran it, if that has been kept.
	Helper int
}

// Do runs the job in the session's helper, and always returns: by the end of ctx plus the grace of
// a killed helper at the latest.
func (j Job[Req, Rec]) Do(ctx context.Context, s *Session, call Call[Req, Rec]) Result {
	result := j.do(ctx, s, call)
	if (result.Reason == ReasonMemoryLimit || result.Reason == ReasonPIDsLimit) && s.GaveWay != nil {
		s.GaveWay(result.Outcome)
	}
	return result
}

func (j Job[Req, Rec]) do(ctx context.Context, s *Session, call Call[Req, Rec]) Result {
	if ctx.Err() != nil {
		return Result{Outcome: observe.Ended(ctx)}
	}
	err := s.ready(ctx, j.Risky, call.In)
	if err == nil {
		err = s.state.RefuseRead(call.Target, call.Surface)
	}
	reserve := s.reserve()
	if err == nil && j.Heavy {
		if err = s.child.inProcess; err == nil && !headroom.MakeRoom(reserve+heavyBytes) {
			err = errNoMemory
		}
	}
	if err != nil {
		return Result{Outcome: s.refusal(err)}
	}
	child := s.child
	if child.used {
		call.Request = *call.Resume
	}
	child.used = j.Risky
	child.doing.Target, child.doing.Surface, child.doing.Devices = call.Target, call.Surface, call.Devices
	child.slot.Note(child.doing)

	result, err := j.converse(ctx, child, s.patience, reserve, call)
	if err == nil && !child.gaveWay.Load() && len(call.Devices) == 0 && (!j.Risky || call.Keep && result.IsOK()) {
		result.Helper = child.pid
		return result
	}
	// Closing a file on a remote filesystem can block too, so its gate is kept until the helper is gone.
	s.child = nil
	if step := result.Step; err != nil && step.Device != "" {
		child.doing.Surface, child.doing.Devices, child.doing.Path = step.Surface, []string{step.Device}, text.Escape(redact.Path(step.Path))
	}
	if end := s.stop(child); err != nil {
		result.Outcome = explain(ctx, err, end, s.patience)
		result.Lost = ctx.Err() == nil && result.Reason != ReasonMemoryLimit
	}
	return result
}

// converse sends the request and hands on the results. An error means that the helper is unfit.
func (j Job[Req, Rec]) converse(ctx context.Context, child *process, patience time.Duration, reserve int64, call Call[Req, Rec]) (Result, error) {
	w, result := child.wire, Result{Step: Step{Surface: call.Surface}}
	w.patience = func() {
		limit := patience
		if !child.started {
			limit += startAllowance
		}
		_ = w.socket.SetDeadline(time.Now().Add(limit))
		if ctx.Err() != nil { // it ended just now, and its own deadline was overwritten
			_ = w.socket.SetDeadline(time.Unix(1, 0))
		}
	}
	defer context.AfterFunc(ctx, func() { _ = w.socket.SetDeadline(time.Unix(1, 0)) })()
	w.admit = func(length int) error {
		const small = 4 << 10 // what comes to little is worth more than the margin
		if length > small && !headroom.MakeRoom(reserve+int64(length)*frameFactor) {
			return errNoMemory
		}
		return nil
	}
	if reserve > 0 && child.inProcess == nil {
		// The helper's own checks come first, as it can free its garbage.
		defer watchMemory(reserve*3/4, func() {
			child.gaveWay.Store(true)
			child.kill()
		})()
	}

	w.patience()
	err := w.sendWith(call.Files, call.Bulk, func(enc *gob.Encoder) error {
		return errors.Join(enc.Encode(order{j.Name, reserve}), enc.Encode(&call.Request))
	})
	for total := 0; err == nil; {
		var length int
		if length, err = w.receive(); err != nil {
			break
		}
		if total += length + headerBytes; total > maxJobBytes {
			return result, fmt.Errorf("it sent more than %d MiB", maxJobBytes>>20)
		}
		if !child.started {
			child.started = true
			continue
		}
		var got report[Rec]
		if err = w.dec.Decode(&got); err != nil {
			return result, fmt.Errorf("undecodable frame: %s", err.Error()) // not wrapped: its EOF is no crash
		}
		if got.Step != (Step{}) {
			result.Step = got.Step
		}
		for _, record := range got.Records {
			call.Each(record)
		}
		if bulk := w.bulk(); len(bulk) > 0 && call.EachBulk != nil {
			call.EachBulk(bulk)
		}
		if got.Done && got.Outcome.Status == "" {
			return result, errors.New("it ended without a status")
		}
		if got.Done {
			result.Outcome, result.Files = got.Outcome, w.takeFiles()
			return result, nil
		}
	}
	return result, err
}

// explain gives the loss of a helper its status.
func explain(ctx context.Context, err error, end ending, patience time.Duration) observe.Outcome {
	var outcome observe.Outcome
	switch {
	case ctx.Err() != nil:
		outcome = observe.Ended(ctx)
	case end.gaveWay, errors.Is(err, errNoMemory):
		outcome = errNoMemory
	case errors.Is(err, os.ErrDeadlineExceeded):
		outcome = observe.Fail(evidence.StatusTimeout, observe.ReasonNoProgress, "no progress for "+patience.String())
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		how := fmt.Sprint("exited with status ", end.status.ExitStatus())
		if end.status.Signaled() {
			how = "was ended by " + unix.SignalName(end.status.Signal())
		}
		outcome = observe.Fail(evidence.StatusSelfError, "helper_crashed", "the helper "+how)
	default:
		outcome = observe.Fail(evidence.StatusSelfError, "helper_protocol", "the helper talked nonsense: "+err.Error())
	}
	if end.leak != nil {
		outcome.Status = evidence.StatusUnreapedHelper
		outcome.Detail += fmt.Sprintf("; helper %d was killed and is still stuck in the kernel", end.leak.PID)
	}
	return outcome
}
