package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

// part names what the read tool can return.
type part string

func partNames() []any {
	return []any{
		"overview", "causes", "chain", "waits", "groups", "threads", "tasks", "frames", "processes", "surfaces", "facts",
		"artifact", "claims", "unknowns", "receipts", "links", "leaked_helpers",
	}
}

type readArgs struct {
	handoffArgs
	Part    part   `json:"part" jsonschema:"overview is the universe, the collector and the whole diagnosis; tasks has the stacks in the language of the program; frames needs stack; facts and artifact need surface"`
	PID     int    `json:"pid,omitzero" jsonschema:"with groups, threads, tasks, processes or waits: only this process"`
	TID     int    `json:"tid,omitzero" jsonschema:"with threads: only this thread"`
	Stack   *int   `json:"stack,omitzero" jsonschema:"with frames: the kernel_stack or user_stack of a thread or group"`
	Surface string `json:"surface,omitzero" jsonschema:"with facts or artifact: the ID of a surface"`
	Offset  int    `json:"offset,omitzero" jsonschema:"the next_offset of an earlier answer"`
}

// excerpt is one page of one part, in the field that is named after it.
type excerpt struct {
	Page           Page                    `json:"page"`
	Overview       *overview               `json:"overview,omitzero"`
	Causes         []evidence.Cause        `json:"causes,omitempty"`
	Chain          []evidence.Wait         `json:"chain,omitempty"`
	Waits          []evidence.Wait         `json:"waits,omitempty"`
	Groups         []group                 `json:"groups,omitempty"`
	Threads        []evidence.Thread       `json:"threads,omitempty"`
	Tasks          []task                  `json:"tasks,omitempty"`
	Frames         []evidence.Frame        `json:"frames,omitempty"` // innermost first
	StackEnd       evidence.StackEnd       `json:"stack_end,omitzero"`
	Processes      []process               `json:"processes,omitempty"`
	Surfaces       []evidence.Surface      `json:"surfaces,omitempty"` // without their facts
	Lines          []string                `json:"lines,omitempty"`    // of facts or an artifact; a line that ends in a backslash goes on in the next
	Claims         []evidence.Claim        `json:"claims,omitempty"`
	Unknowns       []evidence.Unknown      `json:"unknowns,omitempty"`
	Receipts       []evidence.Receipt      `json:"receipts,omitempty"`
	Asserted       []evidence.Assertion    `json:"asserted,omitempty"`       // those of the receipts that a user supplied
	Contradictions []evidence.Violation    `json:"contradictions,omitempty"` // of claims and receipts
	Links          []evidence.Link         `json:"links,omitempty"`
	LeakedHelpers  []evidence.LeakedHelper `json:"leaked_helpers,omitempty"`
}

type overview struct {
	Universe  evidence.Universe   `json:"universe"`
	Collector *evidence.Collector `json:"collector,omitzero"`
	Diagnosis *evidence.Diagnosis `json:"diagnosis,omitzero"`
}

type process struct {
	evidence.Process
	Recheck evidence.Status `json:"recheck,omitzero"` // set for a process on the wait chain
}

func (s *server) read(ctx context.Context, a readArgs) (excerpt, error) {
	if err := a.check(); err != nil {
		return excerpt{}, err
	}
	opened, err := s.openToRead(ctx, a.Bundle)
	if err != nil {
		return excerpt{}, err
	}
	b, contract := opened.Bundle, cmp.Or(s.contractFor(opened), evidence.BuiltinContract())
	switch a.Part {
	case "overview":
		return excerpt{Page: Page{Total: 1}, Overview: &overview{b.Universe, b.Collector, b.Diagnosis}}, nil
	case "causes":
		return pageOf(a, causesOf(b), func(e *excerpt) *[]evidence.Cause { return &e.Causes }), nil
	case "chain":
		return pageOf(a, b.Chain(), func(e *excerpt) *[]evidence.Wait { return &e.Chain }), nil
	case "waits":
		waits := slices.DeleteFunc(slices.Clone(b.Waits), func(w evidence.Wait) bool { return excludes(a.PID, w.Waiter.PID) })
		return pageOf(a, waits, func(e *excerpt) *[]evidence.Wait { return &e.Waits }), nil
	case "groups":
		return pageOf(a, groupsOf(b, a.PID), func(e *excerpt) *[]group { return &e.Groups }), nil
	case "threads":
		threads := slices.DeleteFunc(threadsOf(b, a.PID), func(t evidence.Thread) bool { return excludes(a.TID, t.TID) })
		return pageOf(a, threads, func(e *excerpt) *[]evidence.Thread { return &e.Threads }), nil
	case "tasks":
		return pageOf(a, tasksOf(b, a.PID), func(e *excerpt) *[]task { return &e.Tasks }), nil
	case "frames":
		if *a.Stack < 0 || *a.Stack >= len(b.Stacks) {
			return excerpt{}, fmt.Errorf("there is no stack %d: the bundle has %d", *a.Stack, len(b.Stacks))
		}
		stack := b.Stacks[*a.Stack]
		return pageOf(a, stack.Frames, func(e *excerpt) *[]evidence.Frame { e.StackEnd = stack.End; return &e.Frames }), nil
	case "processes":
		return pageOf(a, processesOf(b, a.PID), func(e *excerpt) *[]process { return &e.Processes }), nil
	case "surfaces":
		surfaces := slices.Clone(b.Surfaces)
		for i := range surfaces {
			surfaces[i].Facts = nil
		}
		return pageOf(a, surfaces, func(e *excerpt) *[]evidence.Surface { return &e.Surfaces }), nil
	case "facts", "artifact":
		content, err := contentOf(b, a)
		return pageOf(a, linesOf(content), func(e *excerpt) *[]string { return &e.Lines }), err
	case "claims":
		found := first(contract.Prove(b).Contradictions)
		return pageOf(a, b.Claims, func(e *excerpt) *[]evidence.Claim { e.Contradictions = found; return &e.Claims }), nil
	case "unknowns":
		return pageOf(a, b.Unknowns, func(e *excerpt) *[]evidence.Unknown { return &e.Unknowns }), nil
	case "receipts":
		return receiptsPage(b, a.Offset, first(contract.Prove(b).Contradictions)), nil
	case "links":
		return pageOf(a, b.Links, func(e *excerpt) *[]evidence.Link { return &e.Links }), nil
	case "leaked_helpers":
		return pageOf(a, b.LeakedHelpers, func(e *excerpt) *[]evidence.LeakedHelper { return &e.LeakedHelpers }), nil
	}
	return excerpt{}, fmt.Errorf("there is no part %.40q; the parts are %v", a.Part, partNames())
}

// openToRead is open, except that it verifies a bundle only once while its pages are read. A file may change, so this
// holds only for a bundle that is named by its ID. The result is shared, and must not be changed.
func (s *server) openToRead(ctx context.Context, ref string) (located, error) {
	if last := s.lastRead.Load(); last != nil && last.ID() == strings.TrimPrefix(ref, "sha256:") {
		return *last, nil
	}
	b, err := s.open(ctx, ref, 0)
	if err == nil {
		s.lastRead.Store(&b)
	}
	return b, err
}

// check refuses a filter that the part would ignore, as the answer would pass for a filtered one.
func (a readArgs) check() error {
	is := func(parts ...part) bool { return slices.Contains(parts, a.Part) }
	switch {
	case a.PID != 0 && !is("groups", "threads", "tasks", "processes", "waits"):
		return errors.New("pid goes with the parts groups, threads, tasks, processes and waits")
	case a.TID != 0 && !is("threads"):
		return errors.New("tid goes with the part threads")
	case (a.Stack != nil) != is("frames"):
		return errors.New("the part frames and the argument stack go together")
	case (a.Surface != "") != is("facts", "artifact"):
		return errors.New("the parts facts and artifact and the argument surface go together")
	}
	return nil
}

func pageOf[T any](a readArgs, all []T, field func(*excerpt) *[]T) excerpt {
	return paged(len(all), a.Offset, func(p Page, from, to int) excerpt {
		e := excerpt{Page: p}
		*field(&e) = all[from:to]
		return e
	})
}

func excludes(filter, id int) bool { return filter != 0 && filter != id }

func processesOf(b *evidence.Bundle, pid int) (all []process) {
	for _, p := range b.Processes {
		all = append(all, process{Process: p})
	}
	for _, r := range b.Related {
		all = append(all, process{r.Process, r.Recheck})
	}
	return slices.DeleteFunc(all, func(p process) bool { return excludes(pid, p.PID) })
}

func contentOf(b *evidence.Bundle, a readArgs) ([]byte, error) {
	i := slices.IndexFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == a.Surface })
	if i < 0 {
		return nil, fmt.Errorf("there is no surface %.100q: read the part surfaces", a.Surface)
	}
	s := b.Surfaces[i]
	if a.Part == "facts" && len(s.Facts) > 0 {
		facts := s.Facts.Clone()
		err := facts.Indent(jsontext.WithIndent(" "))
		return facts, err
	}
	if a.Part == "facts" || s.Artifact == nil {
		return nil, fmt.Errorf("the surface has no %s; its status is %s (%s)", a.Part, s.Status, cmp.Or(s.Reason, "no reason is needed"))
	}
	if path, ok := s.Artifact.File(); ok {
		return nil, fmt.Errorf("the artifact is the file %q, beside the bundle", path)
	}
	return b.Artifacts[s.Artifact.Digest].Bytes()
}

// maxLine keeps a line within an answer however much of it must be escaped.
const maxLine = 400

// linesOf splits content without loss. Escaped text has no backslash of its own at the end of a line.
func linesOf(content []byte) (lines []string) {
	for line := range strings.Lines(string(content)) {
		for line = strings.TrimSuffix(line, "\n"); len(line) > maxLine; {
			end := maxLine
			for end > maxLine-utf8.UTFMax && !utf8.RuneStart(line[end]) {
				end--
			}
			lines, line = append(lines, text.Escape(line[:end])+`\`), line[end:]
		}
		lines = append(lines, text.Escape(line))
	}
	return lines
}
