package explain

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// The caps on one step of a watch.
const maxStepFrames, maxStepText = 32, 200

// Doing words what a thread or a task does, in a way that is the same each time that it does so. Its frames are those of
// task if that has any, and else those of its thread.
func Doing(a *diagnose.Analysis, step diagnose.Step, task *observe.Task) (out evidence.WatchStep, collectsGarbage bool) {
	clean := func(s string) string { return text.Escape(text.Clip(s, maxStepText)) }
	out = evidence.WatchStep{PID: step.Waiter.PID, TID: step.Waiter.TID, Name: clean(nameOf(a.World, step.Waiter.PID))}
	if step.Wait == nil {
		return out, false
	}
	out.Kind, out.Doing = step.ID().Kind, clean(doingWords(wait{Step: step}))
	var stack []observe.SourceFrame
	var place observe.SourceFrame
	if t := step.Of.Thread(step.Waiter.TID); t != nil {
		stack, place = nativeFrames(step.Of.Process, t.UserStack)
	}
	inGC := func(f observe.SourceFrame) bool { return known.CollectsGarbage(f.Function) }
	collectsGarbage = slices.ContainsFunc(stack, inGC)
	if task != nil && len(task.Frames) > 0 {
		place, _ = known.ApplicationFrame(task)
		stack, out.Task = task.Frames, clean(task.Name)
		collectsGarbage = collectsGarbage || slices.ContainsFunc(stack, inGC)
	}
	// A collector's own threads rest in its functions.
	if collectsGarbage = collectsGarbage && (step.Wants == waits.Nothing || !step.Chore && step.Role != waits.Housekeeping && task != nil && len(task.Frames) > 0); collectsGarbage {
		out.Doing = "collecting garbage"
	}
	frame := func(f observe.SourceFrame) evidence.SourceFrame {
		return evidence.SourceFrame{Function: clean(f.Function), File: clean(f.File), Line: f.Line, Library: f.Library}
	}
	out.Place = frame(place)
	for _, f := range stack[:min(len(stack), maxStepFrames)] {
		out.Stack = append(out.Stack, frame(f))
	}
	return out, collectsGarbage
}

// nativeFrames returns a stack with the lines that DWARF gives it, and the frame by which its place is best told.
func nativeFrames(p *observe.Process, stack *evidence.Stack) (frames []observe.SourceFrame, place observe.SourceFrame) {
	if stack == nil {
		return nil, place
	}
	named := placeIn(p, stack)
	for _, f := range stack.Frames {
		lines := p.Source[f.SourceKey()].Frames
		if len(lines) == 0 {
			lines = []evidence.SourceFrame{{Function: cmp.Or(f.Function, path.Base(f.Module)+"+"+f.Offset), Library: known.InLibc(f)}}
		}
		for _, line := range lines {
			if frames = append(frames, observe.SourceFrame(line)); place.Function == "" && (line.String() == named || line.Function == named) {
				place = observe.SourceFrame(line)
			}
		}
	}
	return frames, place
}

func doingWords(w wait) string {
	switch r := w.Resource.(type) {
	case waits.CPU:
		if w.Task != nil && w.Task.Wait.Moving && w.thread() != nil && w.thread().State != 'R' {
			return "waiting for " + cmp.Or(w.Task.Wait.What, "a lock")
		}
		return "running"
	case waits.Timer:
		return "sleeping"
	case waits.Connection:
		if peer := cmp.Or(r.Socket.Remote, r.Socket.Local); w.Wants != waits.Work && !r.Socket.Accepted {
			return "waiting for " + connectionWants(w, r) + " " + cmp.Or(peer, "a socket")
		} else if w.Wants == waits.Room {
			return "waiting for a client to read"
		}
	case waits.Lock:
		return "waiting for a " + strings.Replace(string(r.Type), string(waits.OtherLock), "lock", 1)
	case waits.Pipe:
		return "waiting for " + w.Wants.String() + " in a pipe"
	case waits.Object:
		if r.What != "" && w.Wants != waits.Work {
			return "waiting for " + r.What
		}
	}
	if w.Wants < waits.Answer && w.Wants != waits.End {
		return "waiting for " + w.Wants.String()
	}
	return "waiting for " + cmp.Or(wordsFor(w).resource, strings.ReplaceAll(string(w.ID().Kind), "_", " "))
}

func connectionWants(w wait, c waits.Connection) string {
	switch {
	case c.State == waits.Connecting:
		return "a connection to"
	case w.Wants == waits.Room:
		return "room to send to"
	}
	return "an answer from"
}
