package report

import (
	"bufio"
	"io"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxItems bounds each list of the text report. What is left out is counted.
const maxItems = 20

const kernelLogSurface = "host.kernel_log"

// Options adjust the text report and the HTML page.
type Options struct {
	Color    bool               // use terminal colours
	Explain  bool               // say how the verdict came about, in the text report
	All      bool               // show every thread, task and gap in the text report
	Contract *evidence.Contract // says which gaps make a bundle partial; by default the built-in one
	// Job keeps the report of a selection to its screens, as it goes into the log of that job.
	Job bool
	// Ended are processes that are about to be ended, for which nothing is suggested.
	Ended []int
	// Reported are the IDs of the causes that an earlier report in the same log has told in full. Each gets one line.
	Reported []string
}

func (o Options) contract() *evidence.Contract {
	if o.Contract == nil {
		return evidence.BuiltinContract()
	}
	return o.Contract
}

func newTextReport(w io.Writer, b *evidence.Bundle, opts Options) *textReport {
	return &textReport{printer{bufio.NewWriter(w), opts.Color}, newView(b), opts}
}

func (r *textReport) writeWhole() {
	if r.writeWatch() {
		return
	}
	b, first := r.bundle, r.fitScreen(screenRows, r.newPlaces())
	r.writeScreen(first)
	causes, _, ranked := r.causes()
	r.writeCauses(causes)
	r.writeWaiting()
	rec, everyLink := newRecord(b, r.opts.contract()), func(evidence.Link) bool { return true }
	if ranked && b.Universe.Selector == "triage" && !r.opts.All {
		if missing, _ := gaps(b, r.opts.contract()); len(missing) > 0 || len(b.LeakedHelpers) > 0 {
			r.writeGaps()
		}
		if len(b.Links)+len(b.Receipts)+len(rec.Added) > 0 || rec.Chosen {
			r.writeLinks(everyLink)
			r.writeReasoning()
			r.writeRecord(rec)
		}
		if len(causes)+len(b.Links) > 0 || b.Seal == nil {
			r.writeStanding()
		}
		return
	}
	if r.opts.Explain {
		r.writeExplanation()
	}
	r.line(0, "")
	r.table(0, each(r.identity(), factRow))
	r.writeTasks(first.places)
	r.writeThreads()
	r.writeRelated()
	r.writeLinks(everyLink)
	r.writeGaps()
	r.writeReasoning()
	r.writeRecord(rec)
	r.writeStanding()
}

func (r *textReport) writeStanding() {
	r.line(0, "")
	if r.bundle.Seal == nil {
		r.line(0, r.paint(yellow, r.standing()))
	} else {
		r.line(0, r.paint(dim, "Bundle "+r.standing()))
	}
}

type textReport struct {
	printer
	*view
	opts Options
}

// bound returns how many items of a list are shown.
func (r *textReport) bound(usual int) int {
	if r.opts.All {
		return everyMember
	}
	return usual
}

// list writes a section with a bounded number of items, and nothing if there is none.
func list[T any](r *textReport, s style, heading, noun string, items []T, rows func(T) [][]cell) {
	if len(items) == 0 {
		return
	}
	r.heading(s, heading)
	var all [][]cell
	for _, item := range items[:min(len(items), r.bound(maxItems))] {
		all = append(all, rows(item)...)
	}
	r.table(2, all)
	r.more(2, len(items)-r.bound(maxItems), noun)
}

func lines(texts ...string) (rows [][]cell) {
	for _, text := range texts {
		if text != "" {
			rows = append(rows, []cell{{text, plain}})
		}
	}
	return rows
}

func (r *textReport) writeLinks(wanted func(evidence.Link) bool) {
	links := slices.DeleteFunc(slices.Clone(r.bundle.Links), func(l evidence.Link) bool { return !wanted(l) })
	list(r, bold, "Linked bundles", "bundle", links, func(l evidence.Link) [][]cell {
		f := linkWords(l)
		return [][]cell{{{f.Label, plain}, {f.Value, dim}}}
	})
}

// writeGaps lists the gaps that matter. Those that do not, and what only root can read, get a line.
func (r *textReport) writeGaps() {
	b := *r.bundle
	if !r.opts.All {
		b.Surfaces = slices.DeleteFunc(slices.Clone(b.Surfaces), observe.NeedsRoot)
	}
	missing, harmless := gaps(&b, r.opts.contract())
	gapLines := func(g *gap) [][]cell {
		return lines(join(": ", some(g.Surfaces, 6), g.Outcome), r.paint(dim, around("  ", g.Detail(), "")))
	}
	if short := shortfall(b.Universe); short != "" {
		missing = append([]*gap{{Outcome: short}}, missing...)
	}
	list(r, yellow, "Not read, so the evidence is partial", "reason", missing, gapLines)
	list(r, yellow, "Leaked helpers", "helper", b.LeakedHelpers, func(l evidence.LeakedHelper) [][]cell { return lines(leakWords(l)) })
	if len(b.LeakedHelpers) > 0 {
		r.line(2, r.paint(dim, leakAdvice))
	}
	notes := rootWouldAdd(r.bundle)
	if r.opts.All {
		list(r, bold, "Other gaps, which do not make the evidence partial", "reason", harmless, gapLines)
	} else if len(harmless) > 0 {
		notes = join(" ", notes, "--all shows "+plural(len(harmless), "gap")+" that did not matter.")
	}
	if notes != "" {
		r.heading(dim, notes)
	}
}

func (r *textReport) writeReasoning() {
	b := r.bundle
	if b.Diagnosis != nil && (r.opts.All || r.kernelMayBeAtFault()) {
		findings := slices.DeleteFunc(slices.Clone(b.Claims), func(c evidence.Claim) bool {
			return c.Type != evidence.Fact || !collectors(c) || !slices.Contains(c.Evidence, kernelLogSurface)
		})
		list(r, bold, "In the kernel log", "finding", findings, func(c evidence.Claim) [][]cell { return lines(sentence(c.Statement)) })
	}
	refused := r.opts.All || slices.ContainsFunc(b.Surfaces, func(s evidence.Surface) bool {
		return s.Status == evidence.StatusPermissionDenied && !observe.NeedsRoot(s)
	})
	unknowns := slices.DeleteFunc(slices.Clone(b.Unknowns), func(u evidence.Unknown) bool { return u.ID == "gap.permission" && !refused })
	list(r, bold, "Open questions", "question", unknowns, func(u evidence.Unknown) [][]cell {
		return lines(sentence(u.Question)+r.paint(dim, around(" [", name(u.ID), "]")), around("  "+r.paint(dim, "probe:")+" ", sentence(u.Probe), ""))
	})
}

// kernelMayBeAtFault reports whether errors of devices, OOM kills and hung tasks can bear on the verdict.
func (v *view) kernelMayBeAtFault() bool {
	return v.isHost() || slices.ContainsFunc(v.bundle.Threads, func(t evidence.Thread) bool { return t.State == "D" }) || slices.Contains([]evidence.WaitKind{
		evidence.KindFUSE, evidence.KindNFS, evidence.KindBlockIO, evidence.KindWriteback, evidence.KindMemoryThrottle,
		evidence.KindKernelLock, evidence.KindMmapLock, evidence.KindFrozenFilesystem,
	}, v.bundle.Diagnosis.Kind)
}
