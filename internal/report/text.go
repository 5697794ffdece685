package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/procwitness/procwitness/evidence"
)

// maxItems bounds each list of the text report. What is left out is counted.
const maxItems = 20

const kernelLogSurface = "host.kernel_log"

// Options adjust the text report and the HTML page.
type Options struct {
	Color    bool               // use terminal colours
	Explain  bool               // say how the verdict came about, in the text report
	Contract *evidence.Contract // says which gaps make a bundle partial; by default the built-in one
}

func (o Options) contract() *evidence.Contract {
	if o.Contract == nil {
		return evidence.BuiltinContract()
	}
	return o.Contract
}

// Text writes the report for people, whose first line is the verdict.
func Text(w io.Writer, b *evidence.Bundle, opts Options) error {
	r := &textReport{printer{bufio.NewWriter(w), opts.Color}, newView(b)}
	r.writeVerdict()
	causes, _, ranked := r.causes()
	r.writeCauses(causes)
	r.writeWaiting()
	rec := newRecord(b, opts.contract())
	if ranked && b.Universe.Selector == "triage" {
		if missing, _ := gaps(b, opts.contract()); len(missing) > 0 || len(b.LeakedHelpers) > 0 {
			r.writeGaps(opts.contract())
		}
		if len(b.Links)+len(b.Receipts)+len(rec.Added) > 0 || rec.Chosen {
			r.writeLinks()
			r.writeReasoning()
			r.writeRecord(rec)
		}
		if len(causes)+len(b.Links) > 0 || b.Seal == nil {
			r.writeStanding()
		}
		return r.out.Flush()
	}
	if opts.Explain {
		r.writeExplanation()
	}
	r.line(0, "")
	r.table(0, each(r.identity(), factRow))
	r.writeTasks()
	r.writeThreads()
	r.writeRelated()
	r.writeLinks()
	r.writeGaps(opts.contract())
	r.writeReasoning()
	r.writeRecord(rec)
	r.writeStanding()
	return r.out.Flush()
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
}

func (r *textReport) writeVerdict() {
	r.line(0, r.paint(map[tone]style{calm: green, doubtful: yellow, alarming: red, neutral: bold}[r.tone()], r.verdict()))
	r.writeChain(2, r.chain)
	r.writeChain(2, r.acrossHosts())
	r.more(2, r.moreSteps, "wait")
}

func (r *textReport) writeChain(indent int, chain []step) {
	idWidth := 0
	for _, s := range chain {
		idWidth = max(idWidth, len(s.ID))
	}
	rows := each(chain, func(s step) []cell {
		who := join("  ", s.Holders, r.paint(yellow, around("[", s.Marks, "]")))
		return []cell{{fmt.Sprintf("%-*s %s", idWidth, s.ID, s.Name), bold}, {s.Wait, plain}, {who, plain}}
	})
	r.table(indent, rows)
}

// list writes a section with a bounded number of items, and nothing if there is none.
func list[T any](r *textReport, s style, heading, noun string, items []T, rows func(T) [][]cell) {
	if len(items) == 0 {
		return
	}
	r.heading(s, heading)
	var all [][]cell
	for _, item := range items[:min(len(items), maxItems)] {
		all = append(all, rows(item)...)
	}
	r.table(2, all)
	r.more(2, len(items)-maxItems, noun)
}

func lines(texts ...string) (rows [][]cell) {
	for _, text := range texts {
		if text != "" {
			rows = append(rows, []cell{{text, plain}})
		}
	}
	return rows
}

func (r *textReport) writeLinks() {
	list(r, bold, "Linked bundles", "bundle", r.bundle.Links, func(l evidence.Link) [][]cell {
		f := linkWords(l)
		return [][]cell{{{f.Label, plain}, {f.Value, dim}}}
	})
}

func (r *textReport) writeGaps(contract *evidence.Contract) {
	b := r.bundle
	missing, harmless := gaps(b, contract)
	gapLines := func(g *gap) [][]cell {
		return lines(join(": ", some(g.Surfaces, 6), g.Outcome), r.paint(dim, around("  ", g.Detail(), "")))
	}
	if short := shortfall(b.Universe); short != "" {
		missing = append([]*gap{{Outcome: short}}, missing...)
	}
	list(r, yellow, "Not read, so the evidence is partial", "reason", missing, gapLines)
	list(r, bold, "Other gaps, which do not make the evidence partial", "reason", harmless, gapLines)
	list(r, yellow, "Leaked helpers", "helper", b.LeakedHelpers, func(l evidence.LeakedHelper) [][]cell { return lines(leakWords(l)) })
	if len(b.LeakedHelpers) > 0 {
		r.line(2, r.paint(dim, leakAdvice))
	}
	if advice := rootWouldAdd(b); advice != "" {
		r.heading(yellow, advice)
	}
}

func (r *textReport) writeReasoning() {
	b := r.bundle
	if b.Diagnosis != nil {
		findings := slices.DeleteFunc(slices.Clone(b.Claims), func(c evidence.Claim) bool {
			return c.Type != evidence.Fact || !collectors(c) || !slices.Contains(c.Evidence, kernelLogSurface)
		})
		list(r, bold, "In the kernel log", "finding", findings, func(c evidence.Claim) [][]cell { return lines(sentence(c.Statement)) })
	}
	list(r, bold, "Open questions", "question", b.Unknowns, func(u evidence.Unknown) [][]cell {
		return lines(sentence(u.Question)+r.paint(dim, around(" [", name(u.ID), "]")), around("  "+r.paint(dim, "probe:")+" ", sentence(u.Probe), ""))
	})
	list(r, bold, "Suggested next steps (procwitness took none of them)", "step", r.nextSteps(), func(s string) [][]cell { return lines("- " + s) })
}
