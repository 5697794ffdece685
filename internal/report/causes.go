package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// causeBlock is one root cause, worded.
type causeBlock struct {
	Rank    int
	Summary string
	Facts   []fact
	Chain   []step
}

// causes returns the root causes of a triage or a selection, and whether the bundle is of one.
func (v *view) causes() (blocks []causeBlock, unjudged []fact, ok bool) {
	facts, ok := evidence.FactsOf[evidence.CausesFacts](v.bundle, observe.Causes)
	for i, cause := range facts.Causes {
		for _, party := range slices.Concat(cause.Waiters, cause.Culprits) {
			if _, known := v.processes[party.PID]; !known {
				v.processes[party.PID] = evidence.Process{PID: party.PID, Name: party.Name}
			}
		}
		block := causeBlock{Rank: i + 1, Summary: sentence(cause.Summary)}
		waiting := fmt.Sprint(cause.Waiting)
		if cause.Waiting != cause.WaiterCount { // it counts threads, tasks and queued clients too
			waiting += " in " + plural(cause.WaiterCount, "process")
		}
		if cause.ForMS > 0 {
			waiting += ", for " + text.Duration(time.Duration(cause.ForMS)*time.Millisecond) + " or more"
		}
		block.Facts = append(block.Facts, fact{"waiting", waiting + ": " + parties(cause.Waiters, cause.WaiterCount)})
		if len(cause.Culprits) > 0 {
			block.Facts = append(block.Facts, fact{"at fault", parties(cause.Culprits, len(cause.Culprits))})
		}
		if cause.Next != "" {
			block.Facts = append(block.Facts, fact{"on the peer's host", sentence(cause.Next)})
		}
		var waits []*evidence.Wait
		for j := range cause.Chain[:min(len(cause.Chain), maxSteps)] {
			waits = append(waits, &cause.Chain[j])
		}
		block.Chain = v.steps(waits, cause.Cycle)
		blocks = append(blocks, block)
	}
	for _, u := range facts.Unjudged {
		unjudged = append(unjudged, fact{parties([]evidence.Party{u.Party}, 1), sentence(u.Why)})
	}
	return blocks, unjudged, ok
}

func parties(all []evidence.Party, count int) string {
	const named = 3
	names := each(all[:min(len(all), named)], func(p evidence.Party) string {
		return label(p.Name, p.PID) + around(" in ", join(", ", unitBeside(p.Unit, containerOf(p)), containerWords(containerOf(p), true)), "")
	})
	between := ", "
	if slices.ContainsFunc(names, func(words string) bool { return strings.Contains(words, between) }) {
		between = "; "
	}
	if count > len(names) {
		return fmt.Sprintf("%s and %d more", join(between, names...), count-len(names))
	}
	return join(between, names...)
}

// writeCauses writes the rest of the report of a triage, whose first line is its verdict. On a healthy host that
// line is all there is to say.
func (r *textReport) writeCauses(blocks []causeBlock) {
	for _, block := range blocks[:min(len(blocks), maxItems)] {
		r.heading(red, fmt.Sprintf("%d. %s", block.Rank, block.Summary))
		r.table(3, each(block.Facts, factRow))
		r.writeChain(3, block.Chain)
	}
	r.more(0, len(blocks)-maxItems, "root cause")
	if len(blocks) > 0 {
		r.heading(dim, join(" ", "For the stacks and the next steps of one of them: procwitness collect PID.", around("Pressure: ", r.pressure(), ".")))
	}
}

// waiting returns the waits for an answer of a triage or a selection in which no fault is seen, and how many processes
// wait for something else.
func (v *view) waiting() (lines []string, others int) {
	facts, _ := evidence.FactsOf[evidence.CausesFacts](v.bundle, observe.Causes)
	others = facts.WaitingCount
	for _, w := range facts.Waiting {
		if w.Answer {
			others--
		}
	}
	return each(describe.Unanswered(facts.Waiting), func(w evidence.Waiting) string { return sentence(w.Summary) }), others
}

func (r *textReport) writeWaiting() {
	const shown = 3
	lines, others := r.waiting()
	if len(lines) > 0 {
		r.heading(bold, "Waiting for an answer, with no fault seen (the oldest first)")
	}
	for _, line := range lines[:min(len(lines), shown)] {
		r.line(2, line)
	}
	if r.more(2, len(lines)-shown, "wait"); others > 0 {
		r.heading(dim, "Waiting for input, a child or a person: "+plural(others, "process")+", which --json lists.")
	}
}
