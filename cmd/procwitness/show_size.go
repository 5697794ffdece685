package main

import (
	"cmp"
	"fmt"

	"github.com/procwitness/procwitness/evidence"
)

// A bundle stores a stack once, and the formats that show every frame repeat it for each set of threads
// that differs in any other way. These bound what that may add to the input.
const (
	repeatedBytes  = 64 << 20
	repeatedGrowth = 24
)

// checkRepeats refuses bundles that would grow out of all proportion in such a format.
func checkRepeats(bundles []*evidence.Bundle, inputBytes int, format string) error {
	total := 0
	for _, b := range bundles {
		total += repeats(b, b.Threads)
		for _, related := range b.Related {
			total += repeats(b, related.Threads)
		}
	}
	if limit := repeatedBytes + repeatedGrowth*inputBytes; total > limit {
		return fmt.Errorf("as %s its stacks would be repeated to about %d MiB, and the limit is %d MiB; --format text shows it",
			format, total>>20, limit>>20)
	}
	return nil
}

func repeats(b *evidence.Bundle, threads []evidence.Thread) (bytes int) {
	// A frame is copied for each group of threads, and pointed at for each process in the group.
	const perGroup, perProcess = 256, 16
	type group struct {
		state, call, wchan, whyNoStack string
		kernel, user, source           int
	}
	type member struct {
		group
		pid int
	}
	stack := func(index *int) (number, frames int) {
		if index == nil || *index < 0 || *index >= len(b.Stacks) {
			return -1, 0
		}
		return *index, len(b.Stacks[*index].Frames)
	}
	groups, members := map[group]bool{}, map[member]bool{}
	var facts evidence.RuntimeFacts
	if len(threads) > 0 {
		facts = *cmp.Or(b.Runtime(threads[0].PID), &facts)
	}
	tasks := map[int][]evidence.Task{}
	for _, task := range facts.Tasks {
		tasks[task.TID] = append(tasks[task.TID], task)
	}
	for _, t := range threads {
		kernel, kernelFrames := stack(t.KernelStack)
		user, userFrames := stack(t.UserStack)
		g := group{state: t.State, wchan: t.Wchan, kernel: kernel, user: user}
		for _, task := range tasks[t.TID] {
			if frames := facts.Frames(task); len(frames) > 0 {
				g.source, userFrames = g.source*len(facts.Stacks)+*task.Stack+1, userFrames+len(frames)
			}
		}
		delete(tasks, t.TID)
		if t.Syscall != nil {
			g.call = t.Syscall.Name
		}
		if kernel < 0 || user < 0 {
			g.whyNoStack = fmt.Sprint(t.Activity, t.Status, t.Reasons)
		}
		if !groups[g] {
			groups[g], bytes = true, bytes+perGroup*(kernelFrames+userFrames)
		}
		if m := (member{g, t.PID}); !members[m] {
			members[m], bytes = true, bytes+perProcess*(kernelFrames+userFrames)
		}
	}
	return bytes
}
