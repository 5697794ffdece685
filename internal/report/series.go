package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Series writes the text reports of bundles in the order in which a selection gives them: its members, and then the
// host's. It holds each member back, as text, so that the selection can tell each cause once.
type Series struct {
	Options
	// Lead is what the report of the last selection began with.
	Lead Lead

	members []*member
}

// Lead is the most telling verdict of a selection, as printable text, and the program's own frames behind it.
type Lead struct {
	Verdict string
	Frames  []evidence.SourceFrame
}

// member is what is kept of the bundle of a selected process.
type member struct {
	Lead
	pid, parent int
	label       string // with its first place
	outcome     string
	chain       []int // the processes that its screen tells of, from the end of the chain
	rank        int   // of its best place
	hasChildren bool
	screen      string
	whole       string
}

// Texts writes the reports of saved bundles.
func Texts(w io.Writer, bundles []*evidence.Bundle, opts Options) error {
	s, selects := Series{Options: opts}, slices.ContainsFunc(bundles, isSelection)
	var texts []string
	for _, b := range bundles {
		if selects {
			texts = append(texts, s.Add(b))
		} else {
			texts = append(texts, newTextReport(io.Discard, b, opts).capture((*textReport).writeWhole))
		}
	}
	_, err := io.WriteString(w, join("\n", append(texts, s.Rest())...))
	return err
}

func isSelection(b *evidence.Bundle) bool {
	return b.Subject.Kind == evidence.SubjectHost && slices.ContainsFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == observe.Selection })
}

// Add takes the next bundle, and returns the text that is ready.
func (s *Series) Add(b *evidence.Bundle) string {
	r := newTextReport(io.Discard, b, s.Options)
	switch {
	case !r.isHost():
		s.members = append(s.members, r.asMember())
		return ""
	case s.All || s.Explain || len(s.members) == 0 || !isSelection(b):
		return join("\n", r.capture((*textReport).writeWhole), s.Rest())
	}
	selected, _ := evidence.FactsOf[struct {
		Collected []int `json:"collected"`
	}](b, observe.Selection)
	var members, strangers []*member
	for _, m := range s.members {
		if slices.Contains(selected.Collected, m.pid) {
			members = append(members, m)
		} else {
			strangers = append(strangers, m)
		}
	}
	s.members = strangers
	return join("\n", r.capture(func(r *textReport) { s.Lead = r.writeSelection(members) }), s.Rest())
}

// Rest returns the whole reports of the bundles that are still held back.
func (s *Series) Rest() string {
	defer func() { s.members = nil }()
	return join("\n", each(s.members, func(m *member) string { return m.whole })...)
}

func (r *textReport) asMember() *member {
	const above = 3 // rows that a selection or a run may write first
	pid, places := r.bundle.Subject.PID, r.places()
	verdict, _ := evidence.FactsOf[evidence.VerdictFacts](r.bundle, observe.Verdict)
	m := &member{
		Lead: Lead{Verdict: r.verdict()}, pid: pid, parent: r.processes[pid].PPID, label: r.processLabel(pid), outcome: verdict.Outcome, rank: asCommand,
		screen: r.capture(func(r *textReport) {
			r.writeScreen(r.fitScreen(screenRows-above, append(r.newPlaces(), r.commands()...)))
		}),
		whole: r.capture((*textReport).writeWhole),
	}
	m.chain, _ = r.chainProcesses()
	for _, p := range places {
		m.rank, m.Frames = min(m.rank, p.rank), append(m.Frames, p.frames...)
	}
	for _, pid := range m.chain { // failing those, the line of a parent, as in a Makefile
		for _, p := range r.taskPlaces(pid) {
			m.Frames = append(m.Frames, p.frames...)
		}
	}
	if own := r.taskPlaces(pid); len(own) > 0 {
		m.label += " in " + shortFrame(own[0].frames[0])
	}
	return m
}

// selection is the report of one, while it is written.
type selection struct {
	*textReport
	lead    Lead
	told    map[int]bool
	screens int
	hasLine bool // a screen has given one of the program's own
}

// writeSelection tells each cause once, then what waits with no fault seen, and then the rest.
func (r *textReport) writeSelection(members []*member) Lead {
	s, byPID := &selection{textReport: r, told: map[int]bool{}}, map[int]*member{}
	for _, m := range members {
		byPID[m.pid] = m
	}
	for _, m := range members {
		if parent := byPID[m.parent]; parent != nil {
			parent.hasChildren = true
		}
	}
	facts, _ := evidence.FactsOf[evidence.CausesFacts](r.bundle, observe.Causes)
	rec := newRecord(r.bundle, r.opts.contract())
	// The count of causes comes first only where it is the news.
	verdictFirst := !r.opts.Job && (len(facts.Causes)+facts.WaitingCount == 0 || r.bundle.Completeness == evidence.Partial)
	if verdictFirst {
		r.writeScreen(screen{})
		s.screens++
	}
	for _, cause := range facts.Causes {
		s.writeCause(cause, byPID, behind(cause, facts.Causes, members))
	}
	s.writeOthers(members)
	if !verdictFirst && !r.opts.Job {
		r.heading(bold, r.verdict())
	}
	if missing, _ := gaps(r.bundle, r.opts.contract()); len(missing)+len(r.bundle.LeakedHelpers) > 0 || shortfall(r.bundle.Universe) != "" {
		r.writeGaps()
	}
	if !r.opts.Job {
		r.writeLinks(func(l evidence.Link) bool { return l.Relation != "member" })
		r.writeSteps(r.nextSteps())
		r.writeReasoning()
		r.writeRecord(rec)
		r.writeStanding()
	}
	return Lead{cmp.Or(s.lead.Verdict, r.verdict()), s.lead.Frames}
}

// write gives a member its screen, or only its verdict if that screen has been printed before.
func (s *selection) write(m *member, again bool) {
	if s.screens++; s.screens > 1 {
		s.line(0, "")
	}
	if again {
		s.line(0, s.paint(red, m.Verdict)+" (see the earlier report)")
	} else {
		fmt.Fprint(s.out, m.screen)
	}
	if s.hasLine = s.hasLine || m.rank < asCommand; s.lead.Verdict == "" {
		s.lead = m.Lead
	}
	for _, pid := range m.chain {
		s.told[pid] = true
	}
}

// behind returns the members that wait for a cause: its waiters, and those of no cause that are stuck on its culprit.
func behind(cause evidence.Cause, causes []evidence.Cause, members []*member) (pids []int) {
	has := func(parties []evidence.Party, pid int) bool {
		return slices.ContainsFunc(parties, func(p evidence.Party) bool { return p.PID == pid })
	}
	for _, p := range cause.Waiters {
		pids = append(pids, p.PID)
	}
	for _, m := range members {
		if (m.outcome == "stuck" || m.outcome == "deadlocked") && has(cause.Culprits, m.chain[0]) &&
			!slices.ContainsFunc(causes, func(c evidence.Cause) bool { return has(c.Waiters, m.pid) }) {
			pids = append(pids, m.pid)
		}
	}
	return pids
}

func (s *selection) writeCause(cause evidence.Cause, members map[int]*member, waiters []int) {
	if len(cause.Waiters) == 0 || s.screens >= maxItems {
		return
	}
	// The chain may begin in a process that was not selected.
	first := slices.IndexFunc(cause.Waiters, func(p evidence.Party) bool { return members[p.PID] != nil })
	if first < 0 {
		s.heading(red, sentence(cause.Summary))
		return
	}
	s.write(members[cause.Waiters[first].PID], slices.Contains(s.opts.Reported, cause.ID))
	var also []string
	for _, pid := range waiters {
		if m := members[pid]; m != nil && !s.told[pid] {
			also, s.told[pid] = append(also, m.label), true
		}
	}
	// Those with a line come first.
	slices.SortStableFunc(also, func(a, b string) int { return strings.Count(b, "(") - strings.Count(a, "(") })
	if len(also) > 0 {
		s.line(0, "Also waiting for this: "+some(also, 4))
	}
}

// writeOthers gives a screen to the few members that tell most, and a line to some more.
func (s *selection) writeOthers(members []*member) {
	const mostScreens, mostLines = 3, 5
	concern := func(m *member) int { return slices.Index([]string{"waiting", "stuck", "deadlocked"}, m.outcome) }
	parent := func(m *member) int { return map[bool]int{true: 1}[m.hasChildren] }
	members = slices.Clone(members)
	slices.SortStableFunc(members, func(a, b *member) int {
		if concern(a) >= 0 && concern(b) >= 0 || a.rank == inTest && b.rank == inTest { // the longest chain takes in the others
			return cmp.Or(concern(b)-concern(a), a.rank-b.rank, len(b.chain)-len(a.chain))
		}
		return cmp.Or(min(a.rank, 1)-min(b.rank, 1), concern(b)-concern(a), parent(a)-parent(b), a.rank-b.rank)
	})
	var rest []*member
	limit := s.screens + mostScreens
	for _, m := range members {
		switch worth := concern(m) >= 0 && (m.rank < asCommand || !s.hasLine) || m.rank == inTest || s.screens == 0; {
		case s.told[m.pid]:
		case worth && s.screens < limit:
			s.write(m, false)
		default:
			rest = append(rest, m)
		}
	}
	rest = slices.DeleteFunc(rest, func(m *member) bool { return s.told[m.pid] })
	if len(rest) > 0 && s.opts.Job {
		s.line(0, s.paint(dim, "Also in the job: "+some(each(rest, func(m *member) string { return m.label }), mostLines)))
	} else if len(rest) > 0 {
		s.heading(bold, "Other processes; --all shows the stacks of each")
		s.table(2, lines(each(rest[:min(len(rest), mostLines)], func(m *member) string { return m.Verdict })...))
		s.more(2, len(rest)-mostLines, "process")
	}
}
