package report

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
)

// What the text of a watch lists without Options.All.
const watchRows, watchGroups, watchStalls, watchFrames = 8, 4, 10, 6

// watchView is the facts of a watch, in words that are safe to print.
type watchView struct{ evidence.WatchFacts }

func watchOf(b *evidence.Bundle) (*watchView, bool) {
	facts, found := evidence.FactsOf[evidence.WatchFacts](b, evidence.WatchSurface)
	return &watchView{facts}, found
}

func milliseconds(ms int64) string {
	if ms < 1000 {
		return fmt.Sprint(ms, " ms")
	} else if ms < 100_000 {
		return fmt.Sprintf("%.1f s", float64(ms)/1000)
	}
	return duration(time.Duration(ms) * time.Millisecond)
}

func stepWords(s evidence.WatchStep) string {
	return sentence(join(" ", map[bool]string{true: "probably"}[s.Candidate], join(": ", describe.Who(s), s.What())))
}

// stackWords gives the innermost frames of the program's own, or else the innermost.
func stackWords(stack []evidence.SourceFrame, most int) string {
	own := slices.DeleteFunc(slices.Clone(stack), func(f evidence.SourceFrame) bool { return f.Library })
	if len(own) == 0 {
		own = stack
	}
	return strings.Join(each(own[:min(len(own), most)], func(f evidence.SourceFrame) string { return name(f.String()) }), " < ")
}

// watchLine is a row of a table, with the lines that go below it.
type watchLine struct {
	Cells, Below []string
}

func (w *watchView) rows(all bool) (lines []watchLine, more int) {
	for _, r := range w.Rows {
		if !all && (len(lines) == watchRows || describe.ActivePercent(&w.WatchFacts, r.MS) < 1 && len(lines) > 0) {
			more++
			continue
		}
		who := name(r.Name)
		if r.Threads > 1 {
			who += ", " + plural(r.Threads, "thread")
		}
		line := watchLine{Cells: []string{fmt.Sprintf("%3d%%", describe.ActivePercent(&w.WatchFacts, r.MS)), milliseconds(r.MS), spaced(r.Class), who, sentence(r.What())}}
		for i, h := range r.Holders {
			if !all && i > 0 && h.Percent < 20 {
				break
			}
			for depth, step := range w.Chain(&h.Chain) {
				words := strings.Repeat("  ", min(depth, 8)) + "behind " + stepWords(step)
				if depth == 0 && len(r.Holders) > 1 {
					words += fmt.Sprintf(" (%d%%)", h.Percent)
				}
				line.Below = append(line.Below, words)
			}
		}
		lines = append(lines, line)
	}
	return lines, more
}

func (w *watchView) groups(most int) (lines []watchLine) {
	for _, g := range w.StallGroups[:min(len(w.StallGroups), most)] {
		when := plural(g.Count, "stall") + " of up to " + milliseconds(g.LongestMS)
		if g.PeriodMS > 0 {
			when += ", every " + milliseconds(g.PeriodMS)
		}
		line := watchLine{Cells: []string{when, sentence(join(" ", g.Name, g.What()))}}
		for _, step := range w.Chain(g.Chain) {
			if line.Below = append(line.Below, "behind "+stepWords(step)); len(step.Stack) > 1 && !describe.IsIdle(step) {
				line.Below = append(line.Below, "  "+stackWords(step.Stack, watchFrames))
			}
		}
		if g.Chain == nil && len(g.Stack) > 1 {
			line.Below = []string{stackWords(g.Stack, watchFrames)}
		}
		lines = append(lines, line)
	}
	return lines
}

// stalls lists the longest, in order of time.
func (w *watchView) stalls(most int) (lines []watchLine) {
	lengths := slices.Sorted(slices.Values(each(w.Stalls, func(s evidence.WatchStall) int64 { return s.LengthMS })))
	for _, s := range w.Stalls {
		if len(lines) == most || s.LengthMS < lengths[max(0, len(lengths)-most)] {
			continue
		}
		line, at := watchLine{}, ""
		if s.Group >= 0 && s.Group < len(w.StallGroups) {
			at = name(w.StallGroups[s.Group].Place.String())
		}
		holder := ""
		if chain := w.Chain(s.Chain); len(chain) > 0 {
			holder = "behind " + stepWords(chain[0])
			line.Below = each(chain[0].Stack, func(f evidence.SourceFrame) string { return name(f.String()) })
		}
		length := map[bool]string{true: "over "}[s.Partial] + milliseconds(s.LengthMS)
		line.Cells = []string{fmt.Sprintf("at %.2f s", float64(s.StartMS)/1000), length, plural(s.Waiters, "waiter"), at, holder}
		lines = append(lines, line)
	}
	return lines
}

func (w *watchView) method() string {
	return fmt.Sprintf("Watched %s of %s for %s: %d samples a second, and %s. %d%% of the time was not seen, and %d%% was rest.",
		plural(w.Threads, "thread"), plural(w.Processes, "process"), milliseconds(w.DurationMS), describe.SampleRate(&w.WatchFacts), plural(w.Looks, "look"),
		describe.UnseenPercent(&w.WatchFacts), 100*w.RestMS/max(1, w.ActiveMS+w.RestMS+w.UnseenMS))
}

// writeWatch writes the report of a watch, and reports whether the bundle is one.
func (r *textReport) writeWatch() bool {
	w, isWatch := watchOf(r.bundle)
	if !isWatch {
		return false
	}
	r.line(0, r.paint(bold, r.verdict()))
	if !w.Healthy || r.opts.All {
		groups, stalls := watchGroups, watchStalls
		if r.opts.All {
			groups, stalls = len(w.StallGroups), len(w.Stalls)
		}
		rows, more := w.rows(r.opts.All)
		r.writeWatchLines("Where the time went, without waits for work", rows, true)
		r.more(2, more, "row")
		r.writeWatchLines("Stalls of 100 ms or more", w.groups(groups), true)
		r.more(2, len(w.StallGroups)-groups, "place")
		listed := w.stalls(stalls)
		r.writeWatchLines("", listed, false)
		r.more(2, w.StallCount-len(listed), "stall")
		r.heading(dim, w.method())
	}
	if missing, _ := gaps(r.bundle, r.opts.contract()); len(missing) > 0 || len(r.bundle.LeakedHelpers) > 0 {
		r.writeGaps()
	}
	if rec := newRecord(r.bundle, r.opts.contract()); len(r.bundle.Receipts)+len(rec.Added) > 0 || rec.Chosen {
		r.writeReasoning()
		r.writeRecord(rec)
	}
	if !w.Healthy || r.bundle.Seal == nil {
		r.writeStanding()
	}
	return true
}

func (r *textReport) writeWatchLines(title string, lines []watchLine, below bool) {
	if len(lines) == 0 {
		return
	}
	if r.line(0, ""); title != "" {
		r.line(0, r.paint(bold, title))
	}
	widths := map[int]int{}
	for _, line := range lines {
		for i, text := range line.Cells {
			widths[i] = max(widths[i], min(columns(text), maxColumn))
		}
	}
	for _, line := range lines {
		var out strings.Builder
		for i, text := range line.Cells {
			out.WriteString(text + strings.Repeat(" ", max(0, widths[i]-columns(text))+2))
		}
		r.line(2, strings.TrimRight(out.String(), " "))
		for i := 0; below && i < len(line.Below); i++ {
			r.line(8, line.Below[i])
		}
	}
}

// samples returns the stacks of the rows, each with its milliseconds. The innermost frame says how those were spent.
func (w *watchView) samples() (all []*sample) {
	for _, r := range w.Rows {
		add := func(stack []evidence.SourceFrame, ms int64) {
			s := &sample{pid: r.PID, process: name(r.Name), state: spaced(r.Class), threads: int(ms), frames: []sampleFrame{{frame: frame{Label: "[" + name(r.Doing) + "]"}}}}
			for _, f := range stack {
				if f.File != "" {
					f.File = path.Base(f.File)
				}
				s.frames = append(s.frames, sampleFrame{frame: frame{Label: name(f.String())}})
			}
			if ms > 0 {
				all = append(all, s)
			}
		}
		left := r.MS
		for _, s := range r.Stacks {
			add(s.Frames, s.MS)
			left -= s.MS
		}
		if left > int64(len(r.Stacks)) && r.Place.Function != "" { // more than was lost to rounding
			add([]evidence.SourceFrame{r.Place}, left)
		} else if left > int64(len(r.Stacks)) {
			add(nil, left)
		}
	}
	return all
}

// profileUnit returns what the samples of some bundles count, which must be the same for all.
func profileUnit(bundles []*evidence.Bundle) (kind, unit string, err error) {
	watches := 0
	for _, b := range bundles {
		if _, isWatch := watchOf(b); isWatch {
			watches++
		}
	}
	switch watches {
	case 0:
		return "threads", "count", nil
	case len(bundles):
		return "time", "milliseconds", nil
	}
	return "", "", fmt.Errorf("%d of the %d bundles are watches, which count time and not threads: show them apart", watches, len(bundles))
}
