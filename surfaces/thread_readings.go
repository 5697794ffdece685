package surfaces

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// threadFacts counts the threads of a per-thread surface.
type threadFacts struct {
	Read          int `json:"read"`
	NotApplicable int `json:"not_applicable"`
	Failed        int `json:"failed"`
}

// threadSurface says how a surface is written as text. The values of each thread are in the bundle's
// threads and stacks, so the artifact is a tally of the distinct ones.
type threadSurface struct {
	id, file string
	text     func(*observe.Thread) string
	stack    func(*observe.Thread) *evidence.Stack
}

var kernelSide = []threadSurface{
	{id: observe.ThreadState, file: "status", text: func(t *observe.Thread) string { return string(rune(t.State)) }},
	{id: observe.Wchan, file: "wchan", text: func(t *observe.Thread) string { return t.Wchan }},
	{id: observe.Syscall, file: "syscall", text: func(t *observe.Thread) string { return cmp.Or(t.Call.Name, "none") }},
	{id: observe.KernelStack, file: "stack", stack: func(t *observe.Thread) *evidence.Stack { return t.KernelStack }},
}

// SumUpThreads records the per-thread surfaces of a target, once its threads will not be read again.
func (t *Target) SumUpThreads() {
	for _, reading := range sumUp(t.Only(t.TID), t.path("task/*/"), t.state.viaEBPF, t.state.took, t.state.list) {
		t.Readings.Put(reading)
	}
}

func sumUp(threads []observe.Thread, dir string, viaEBPF bool, took time.Duration, list observe.Outcome) observe.Readings {
	var readings observe.Readings
	for _, surface := range kernelSide {
		source := dir + surface.file
		if viaEBPF {
			source = ebpfSource
		}
		readings.Put(surface.reading(threads, source, took, list))
	}
	return readings
}

// reading gives the surface the worst outcome of its threads, and of the list that they came from.
func (s threadSurface) reading(threads []observe.Thread, source string, took time.Duration, list observe.Outcome) observe.Reading {
	reading := observe.Reading{ID: s.id, Source: source, Outcome: list, Duration: took}
	var facts threadFacts
	whyEmpty := "no_thread"
	texts, stacks := map[string]int{}, map[*evidence.Stack]int{}
	for i := range threads {
		thread := &threads[i]
		gap, missing := thread.Gap(s.id)
		switch {
		case !gap.IsOK():
			facts.Failed++
			// Among equals the read that stalled says more than those that were left behind it.
			if gap.Status != reading.Status {
				reading.Outcome = worse(reading.Outcome, gap)
			} else if gap.Stalled() {
				reading.Outcome = gap
			}
		case missing:
			facts.NotApplicable++
			whyEmpty = gap.Reason
		case thread.State == 0:
			facts.NotApplicable++
			whyEmpty = observe.ReasonExited
		default:
			facts.Read++
		}
		switch {
		case s.stack != nil && s.stack(thread) != nil:
			stacks[s.stack(thread)]++
		case s.text != nil && !missing && thread.State != 0:
			texts[s.text(thread)]++
		}
	}
	for stack, threads := range stacks {
		texts[stackText(stack)] += threads
	}
	var tally []byte
	for _, text := range slices.Sorted(maps.Keys(texts)) {
		tally = fmt.Appendf(tally, "%d\t%s\n", texts[text], text)
	}
	attach(&reading, tally, whyEmpty)
	observe.SetFacts(&reading, facts)
	return reading
}

func stackText(stack *evidence.Stack) string {
	var text []byte
	for _, frame := range stack.Frames {
		name := frame.Function
		if name == "" {
			name = frame.Module + "+" + frame.Offset
		}
		text = append(append(text, cell(name)...), ' ')
	}
	return string(text) + "(" + string(stack.End) + ")"
}
