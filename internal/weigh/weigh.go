// Package weigh says about how many bytes the parts of a bundle take as JSON, far faster than encoding
// them would. It imports only evidence.
package weigh

import "github.com/procwitness/procwitness/evidence"

// text counts what may be written as an escape at the size of one.
func text(parts ...string) (bytes int) {
	for _, part := range parts {
		bytes += len(part) + len(`"",`)
		for i := range len(part) {
			switch c := part[i]; {
			case c == '\n', c == '\t', c == '"', c == '\\':
				bytes++
			case c < ' ', c == 0x7f:
				bytes += len(`\u0000`) - 1
			case c > 0x7f:
				bytes += 2
			}
		}
	}
	return bytes
}

func sum[T any](items []T, weigh func(*T) int) (bytes int) {
	for i := range items {
		bytes += weigh(&items[i])
	}
	return bytes
}

// Stack weighs a stack.
func Stack(s *evidence.Stack) int {
	return 40 + sum(s.Frames, func(f *evidence.Frame) int {
		return 52 + len(f.Offset) + len(f.Address) + len(f.BuildID) + text(f.Function, f.Module) + len(`"","","",`)
	})
}

func thread(t *evidence.Thread) int {
	bytes := 160 + text(t.Name, t.Wchan) + 50*(len(t.Status)+len(t.Reasons))
	if call := t.Syscall; call != nil {
		bytes += 60 + text(call.Name, call.Path) + text(call.Args...)
	}
	return bytes
}

func process(p *evidence.Process) int {
	return 140 + text(p.Name, p.Cgroup, p.Unit, p.ContainerID) + text(p.Cmdline...)
}

func surface(s *evidence.Surface) int {
	bytes := 130 + text(s.ID, s.Source, s.Reason, s.Detail) + len(s.Facts)
	if s.Artifact != nil {
		bytes += 200
	}
	return bytes
}

func wait(w *evidence.Wait) int {
	return 140 + text(w.Resource, w.Action, w.Relation) + text(w.Evidence...) + 90*len(w.Holders)
}

// Bundle weighs a bundle as a collector makes it.
func Bundle(b *evidence.Bundle) int {
	bytes := 4096 + 400*(len(b.Links)+len(b.LeakedHelpers)) +
		sum(b.Surfaces, surface) + sum(b.Processes, process) + sum(b.Threads, thread) + sum(b.Stacks, Stack) + sum(b.Waits, wait) +
		sum(b.Related, func(r *evidence.Related) int { return 80 + process(&r.Process) + sum(r.Threads, thread) }) +
		sum(b.Claims, func(c *evidence.Claim) int { return 300 + text(c.Statement) + text(c.Evidence...) }) +
		sum(b.Unknowns, func(u *evidence.Unknown) int { return 300 + text(u.Question, u.Probe, u.Discriminator) })
	for _, content := range b.Artifacts {
		for _, stored := range []*string{content.Text, content.Base64} {
			if stored != nil {
				bytes += 90 + text(*stored)
			}
		}
	}
	return bytes
}
