package report

import (
	"fmt"
	"slices"
	"strings"
)

// Bounds on the threads of the text report. The HTML page shows every group and frame.
const (
	maxGroups        = 10
	maxHealthyGroups = 4
	maxMembers       = 6
	maxFrames        = 24
	nativeFrames     = 7
	briefFrames      = 6
	briefWidth       = 100
)

func (r *textReport) writeThreads() {
	groups := r.groupThreads(r.bundle.Threads)
	if len(groups) == 0 {
		return
	}
	limit := maxGroups
	if r.isHost() {
		limit = maxItems
	} else if r.healthy() {
		limit = maxHealthyGroups
	}
	if len(groups) > 1 {
		r.heading(bold, threadsHeading(len(r.bundle.Threads), len(groups)))
	}
	left := len(r.bundle.Threads)
	for i, g := range groups[:min(len(groups), limit)] {
		r.line(0, "")
		// Once something is to blame, the threads that merely sleep get one line a stack.
		full := !r.healthy() && (g.Blocked() || i == 0)
		r.writeGroup(0, g, full)
		left -= len(g.Threads)
	}
	if left > 0 {
		r.heading(dim, fmt.Sprintf("… and %s in %s; 'procwitness show --format html' has them all",
			plural(left, "more thread"), plural(len(groups)-limit, "group")))
	}
}

func threadsHeading(threads, groups int) string {
	if threads == 1 {
		return "Stacks"
	}
	return plural(threads, "thread") + " in " + plural(groups, "group") + " of equal stacks"
}

func (r *textReport) writeGroup(indent int, g *group, full bool) {
	s := bold
	if g.Blocked() {
		s = yellow
	}
	r.line(indent, r.paint(s, g.Count()+" "+g.Doing()))
	rows := each(r.members(g, maxMembers), factRow)
	r.table(indent+2, append(rows, r.stackRows(g, full)...))
}

func (r *textReport) stackRows(g *group, full bool) [][]cell {
	rows := briefStack
	if full {
		rows = fullStack
	}
	kernel := labelled("kernel", rows(withoutEntry(g.Kernel.Frames)), g.Kernel.Note)
	if g.Source == nil {
		return append(kernel, labelled("user", rows(g.User.Frames), g.User.Note)...)
	}
	source, user := lines(ownTop(g.Source.Frames)), briefStack(g.User.Frames)
	if full {
		// Further out, the native frames are only the runtime's way to run those of the program.
		source, user = foldedFrames(g.Source.Frames), firstFrames(g.User.Frames, nativeFrames)
	}
	return slices.Concat(labelled("source", source, ""), kernel, labelled("user", user, g.User.Note))
}

// labelled puts the label before a stack's first row, and its note after the last.
func labelled(label string, rows [][]cell, note string) [][]cell {
	if note != "" {
		rows = append(rows, []cell{{"(" + note + ")", dim}})
	}
	for i, row := range rows {
		rows[i], label = append([]cell{{label, dim}}, row...), ""
	}
	return rows
}

func fullStack(frames []frame) [][]cell { return firstFrames(frames, maxFrames) }

func firstFrames(frames []frame, limit int) [][]cell {
	rows := each(frames[:min(len(frames), limit)], func(f frame) []cell {
		if f.source.Function == "" {
			f.Label, f.Place = "?", f.Label
		}
		return []cell{{f.Label, plain}, {join(" ", f.Place, f.guess()), dim}}
	})
	if n := len(frames) - limit; n > 0 {
		rows = append(rows, []cell{{"… and " + plural(n, "more frame"), dim}})
	}
	return rows
}

// briefStack gives the innermost frames on one line.
func briefStack(frames []frame) [][]cell {
	var shown []string
	room := briefWidth
	for _, f := range frames {
		word := join(" ", clip(f.Label, briefWidth/2), f.guess())
		if room -= columns(word) + len(" < "); room < 0 || len(shown) == briefFrames {
			shown = append(shown, fmt.Sprint("… ", len(frames)-len(shown), " more"))
			break
		}
		shown = append(shown, word)
	}
	return lines(strings.Join(shown, " < "))
}

func (f frame) guess() string {
	if f.Guessed {
		return "(guessed)"
	}
	return ""
}

func (r *textReport) writeRelated() {
	related, _ := r.related()
	if len(related) == 0 {
		return
	}
	r.heading(bold, "Other processes on the chain")
	for _, p := range related[:min(len(related), maxGroups)] {
		groups, others := r.relevant(p)
		culprit := r.blames(p.PID)
		r.line(2, r.paint(bold, r.relatedWords(p))+map[bool]string{true: ", at fault"}[culprit]+around(": ", command(p.Process), ""))
		if len(groups) == 0 {
			r.line(4, "no thread was read")
		}
		for _, g := range groups {
			r.line(4, g.Count()+" "+g.Doing())
			r.table(6, r.stackRows(g, culprit))
		}
		r.more(4, others, "thread")
	}
	r.more(2, len(related)-maxGroups, "process")
}
