package collector

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// cut takes parts out of a raw bundle. Each keep method leaves at most n of its part.
type cut struct {
	*evidence.Bundle
	wasPartial bool
	lost       bool // threads, frames or waits, which makes the bundle partial
}

func newCut(b *evidence.Bundle) *cut {
	return &cut{Bundle: b, wasPartial: evidence.BuiltinContract().Completeness(b) == evidence.Partial}
}

func (c *cut) surface(id string) *evidence.Surface {
	if i := slices.IndexFunc(c.Surfaces, func(s evidence.Surface) bool { return s.ID == id }); i >= 0 {
		return &c.Surfaces[i]
	}
	return nil
}

func markTruncated(s *evidence.Surface) {
	if s != nil && s.Status != evidence.StatusTruncated && evidence.BuiltinContract().Worst(s.Status, evidence.StatusTruncated) != s.Status {
		s.Status, s.Reason, s.Detail = evidence.StatusTruncated, surfaces.ReasonSizeLimit, "it was cut to fit the collection's budget"
	}
}

// eachProcess visits the threads of the subject and of each related process, with the suffix of their surfaces.
func (c *cut) eachProcess(visit func(threads *[]evidence.Thread, suffix string)) {
	visit(&c.Threads, "")
	for i := range c.Related {
		visit(&c.Related[i].Threads, "@"+strconv.Itoa(c.Related[i].PID))
	}
}

// keepOfExtraArtifacts spares those that a complete bundle needs.
func (c *cut) keepOfExtraArtifacts(n int) {
	for i := range c.Surfaces {
		if s := &c.Surfaces[i]; !slices.Contains(c.Universe.CoverageSurfaces, s.ID) {
			c.keepOfArtifact(s, n)
		}
	}
	c.dropUnusedArtifacts()
}

func (c *cut) keepOfArtifact(s *evidence.Surface, n int) {
	if s.Artifact == nil || s.Artifact.Bytes <= int64(n) {
		return
	}
	data, _ := c.Artifacts[s.Artifact.Digest].Bytes() // Attach stored it
	s.Artifact = c.Attach(data[:bytes.LastIndexByte(data[:n], '\n')+1], true)
	markTruncated(s)
}

func (c *cut) dropUnusedArtifacts() {
	used := map[string]bool{}
	for _, s := range c.Surfaces {
		if s.Artifact != nil {
			used[s.Artifact.Digest] = true
		}
	}
	maps.DeleteFunc(c.Artifacts, func(digest string, _ evidence.Content) bool { return !used[digest] })
}

// keepOfTexts bounds every artifact, the facts of every surface and every command line.
func (c *cut) keepOfTexts(n int) {
	for i := range c.Surfaces {
		s := &c.Surfaces[i]
		if c.keepOfArtifact(s, n); len(s.Facts) > n {
			s.Facts = nil
			markTruncated(s)
		}
	}
	c.dropUnusedArtifacts()
	keepOfCmdline := func(p *evidence.Process, suffix string) {
		size := 0
		for i, arg := range p.Cmdline {
			if size += len(arg) + 1; size > n {
				p.Cmdline = p.Cmdline[:i]
				markTruncated(c.surface(observe.Cmdline + suffix))
				return
			}
		}
	}
	for i := range c.Processes {
		keepOfCmdline(&c.Processes[i], "")
	}
	for i := range c.Related {
		keepOfCmdline(&c.Related[i].Process, "@"+strconv.Itoa(c.Related[i].PID))
	}
}

// keepFrames keeps the innermost frames of each user stack.
func (c *cut) keepFrames(n int) {
	shortened := map[int]bool{}
	c.eachProcess(func(threads *[]evidence.Thread, suffix string) {
		surface := c.surface(observe.UserStack + suffix)
		for i := range *threads {
			t := &(*threads)[i]
			if t.UserStack == nil || surface == nil {
				continue
			}
			if stack := &c.Stacks[*t.UserStack]; len(stack.Frames) > n {
				*stack, shortened[*t.UserStack] = evidence.Stack{Frames: stack.Frames[:n], End: evidence.EndDepthLimit}, true
			}
			if !shortened[*t.UserStack] {
				continue
			}
			if t.Status == nil {
				t.Status, t.Reasons = map[string]evidence.Status{}, map[string]string{}
			}
			t.Status[observe.UserStack], t.Reasons[observe.UserStack] = evidence.StatusTruncated, surfaces.ReasonSizeLimit
			markTruncated(surface)
		}
	})
	if len(shortened) > 0 {
		c.lost = true
		c.renumberStacks()
	}
}

// renumberStacks drops the stacks of no thread, and stores once those that have become equal.
func (c *cut) renumberStacks() {
	old, byIndex, byContent := c.Stacks, map[int]*int{}, map[string]*int{}
	c.Stacks = nil
	renumber := func(index *int) *int {
		if index == nil {
			return nil
		}
		if byIndex[*index] == nil {
			key := surfaces.StackKey(&old[*index])
			if byContent[key] == nil {
				byContent[key], c.Stacks = new(len(c.Stacks)), append(c.Stacks, old[*index])
			}
			byIndex[*index] = byContent[key]
		}
		return byIndex[*index]
	}
	c.eachProcess(func(threads *[]evidence.Thread, _ string) {
		for i := range *threads {
			t := &(*threads)[i]
			t.KernelStack, t.UserStack = renumber(t.KernelStack), renumber(t.UserStack)
		}
	})
}

// onChain returns the threads behind the verdict. A TID of 0 stands for their process.
func (c *cut) onChain() map[evidence.Waiter]bool {
	found := map[evidence.Waiter]bool{}
	note := func(pid, tid int) {
		found[evidence.Waiter{PID: pid, TID: tid}], found[evidence.Waiter{PID: pid}] = true, true
	}
	for _, i := range c.Diagnosis.Chain {
		note(c.Waits[i].Waiter.PID, c.Waits[i].Waiter.TID)
		for _, h := range c.Waits[i].Holders {
			note(h.PID, h.TID)
		}
	}
	return found
}

// keepThreads keeps, in each process, those behind the verdict, then one of each state and kernel stack, then the first.
func (c *cut) keepThreads(n int) {
	type likeness struct {
		state string
		stack int
	}
	onChain, dropped := c.onChain(), false
	c.eachProcess(func(threads *[]evidence.Thread, suffix string) {
		if len(*threads) <= n {
			return
		}
		seen := map[likeness]bool{}
		*threads = keepBest(*threads, n, func(t *evidence.Thread) bool {
			return onChain[evidence.Waiter{PID: t.PID, TID: t.TID}]
		}, func(t *evidence.Thread) bool {
			like := likeness{t.State, -1}
			if t.KernelStack != nil {
				like.stack = *t.KernelStack
			}
			first := !seen[like]
			seen[like] = true
			return first
		})
		dropped = true
		markTruncated(c.surface(observe.ThreadState + suffix))
		if suffix == "" {
			c.recount()
		}
	})
	if dropped {
		c.lost = true
		c.renumberStacks()
	}
}

// keepBest keeps n items in their order: those that pass the first test, then the next, then any.
func keepBest[T any](items []T, n int, tests ...func(*T) bool) (kept []T) {
	chosen := make([]bool, len(items))
	for _, test := range append(tests, func(*T) bool { return true }) {
		for i := range items {
			if n > 0 && test(&items[i]) && !chosen[i] {
				chosen[i], n = true, n-1
			}
		}
	}
	for i, item := range items {
		if chosen[i] {
			kept = append(kept, item)
		}
	}
	return kept
}

// recount makes the universe and the processes agree with the threads that are left.
func (c *cut) recount() {
	u, owners := &c.Universe, map[int]bool{}
	u.ObservedCount, u.RanCount, u.ExitedCount = 0, 0, 0
	for _, t := range c.Threads {
		switch owners[t.PID] = true; {
		case t.Activity == evidence.ActivityExited:
			u.ExitedCount++
		case t.State == "":
			continue
		case t.Activity == evidence.ActivityRan || t.State == "R":
			u.RanCount++
		}
		u.ObservedCount++
	}
	c.Processes = slices.DeleteFunc(c.Processes, func(p evidence.Process) bool { return !owners[p.PID] })
}

// keepOfWaits bounds the waits that the verdict does not rest on, the holders of each, and the related processes.
func (c *cut) keepOfWaits(n int) {
	onChain, before := c.onChain(), len(c.Waits)+len(c.Related)
	needed := n
	for _, i := range c.Diagnosis.Chain {
		needed = max(needed, i+1)
	}
	c.Waits = c.Waits[:min(len(c.Waits), needed)]
	for i := range c.Waits {
		if w := &c.Waits[i]; len(w.Holders) > n {
			w.Holders, c.lost = w.Holders[:n], true
		}
	}
	c.Related = keepBest(c.Related, n, func(r *evidence.Related) bool { return onChain[evidence.Waiter{PID: r.PID}] })
	if len(c.Waits)+len(c.Related) == before {
		return
	}
	c.lost = true
	gone := func(id string) bool {
		_, pid, related := strings.Cut(id, "@")
		return related && !slices.ContainsFunc(c.Related, func(r evidence.Related) bool { return strconv.Itoa(r.PID) == pid })
	}
	c.Surfaces = slices.DeleteFunc(c.Surfaces, func(s evidence.Surface) bool { return gone(s.ID) })
	c.Claims = slices.DeleteFunc(c.Claims, func(claim evidence.Claim) bool { return slices.ContainsFunc(claim.Evidence, gone) })
	for i := range c.Waits {
		c.Waits[i].Evidence = slices.DeleteFunc(slices.Clone(c.Waits[i].Evidence), gone)
	}
	c.dropUnusedArtifacts()
	c.renumberStacks()
}

// account takes back what the bundle can no longer show. Stacks that were cut as they were read count too.
func (c *cut) account() {
	c.Claims = slices.DeleteFunc(c.Claims, func(claim evidence.Claim) bool {
		return claim.Type == evidence.Absence && slices.ContainsFunc(claim.Evidence, func(id string) bool {
			return c.surface(id).Status != evidence.StatusOK
		})
	})
	lost := c.lost || slices.ContainsFunc(c.Threads, func(t evidence.Thread) bool {
		return t.Reasons[observe.UserStack] == surfaces.ReasonSizeLimit
	})
	if lost && c.Universe.TerminationReason == evidence.Exhausted {
		c.Universe.TerminationReason = evidence.Limit
	}
	if c.wasPartial || evidence.BuiltinContract().Completeness(c.Bundle) == evidence.Complete {
		return
	}
	d := c.Diagnosis
	if d.Kind == evidence.KindIdle || d.Kind == evidence.KindRunning {
		d.Kind, d.Summary = evidence.KindUnclassified, "No thread was seen to be stuck"
		c.Claims = slices.DeleteFunc(c.Claims, func(claim evidence.Claim) bool { return claim.Type == evidence.Inference })
	}
	d.Summary = "Partial: the evidence was cut to fit the collection's budget. " + d.Summary
}
