package incident

import (
	"context"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/text"
)

// maxReadAgain caps the processes that a follow-up reads besides its subject. A cause with others does not clear.
const maxReadAgain = 256

// causesOf returns the causes that a follow-up of a bundle looks for, each with what its holders had.
func causesOf(before *evidence.Bundle) []evidence.SeenCause {
	seen := before.SeenCauses()
	for i := range seen {
		shownBy := before
		if seen[i].Bundle != before.Seal.Digest {
			shownBy = &evidence.Bundle{}
		}
		if cause := &seen[i].Cause; len(cause.Holds) == 0 {
			cause.Holds = holds.Of(shownBy, cause.Chain)
		}
	}
	return seen
}

// checkCulprits reads those again who were behind the causes that nobody waits for now, and keeps a cause from
// being called cleared unless they are gone or have let go.
func (f *followUp) checkCulprits(ctx context.Context, plan request.Plan, source Source) {
	if f.facts.OtherSubject || f.rebooted || f.b.Subject.Kind == evidence.SubjectNetworkStream && !f.blamesAProcess() {
		return
	}
	var later holds.Later
	later.Add(f.b)
	var quiet, pids []int
	for i, c := range f.facts.Causes {
		if c.Change == evidence.ChangeCleared || c.Change == evidence.ChangeGone || c.Change == evidence.ChangeNotObserved {
			quiet, pids = append(quiet, i), append(pids, later.Lacks(&f.seen[i].Cause)...)
		}
	}
	var failure string
	if pids = slices.Compact(slices.Sorted(slices.Values(pids))); len(pids) > 0 {
		var again request.Plan
		again.Options, again.PIDs = plan.Options, pids[:min(len(pids), maxReadAgain)]
		if err := f.readAgain(ctx, again, source, &later); err != nil {
			failure = "; " + text.Escape(err.Error())
		}
	}
	for _, i := range quiet {
		switch c, found := &f.facts.Causes[i], later.Check(&f.seen[i].Cause); {
		case found.Change == evidence.ChangePersists && c.Change == evidence.ChangeGone:
			c.Detail = "its waiters are gone, but " + found.Detail
			f.keepOpen(found)
		case found.Change == evidence.ChangePersists, found.Change != "" && c.Change == evidence.ChangeCleared:
			c.Change, c.Detail = found.Change, found.Detail+failure
			f.keepOpen(found)
		}
	}
}

// blamesAProcess is false for a connection whose own state is all that there is to the cause.
func (f *followUp) blamesAProcess() bool {
	return slices.ContainsFunc(f.seen, func(s evidence.SeenCause) bool { return len(s.Cause.Culprits) > 0 })
}

// readAgain collects some PIDs. Their bundles are not handed on. Those that a daemon has stored are linked to.
func (f *followUp) readAgain(ctx context.Context, plan request.Plan, source Source, later *holds.Later) error {
	plan.Record = nil
	err := source(ctx, plan, func(b *evidence.Bundle) (string, error) {
		later.Add(b)
		if b.Subject.Kind != evidence.SubjectHost {
			return "", nil
		}
		selection, _ := evidence.FactsOf[struct {
			Gone []int `json:"gone"`
		}](b, observe.Selection)
		if later.AddGone(selection.Gone...); b.Seal != nil {
			f.b.Links = append(f.b.Links, linkTo("witnessed_by", b))
		}
		return "", nil
	})
	if isNoTarget(err) {
		later.AddGone(plan.PIDs...)
		return nil
	}
	return err
}

// keepOpen keeps a bundle in which nobody waits from reading as an all-clear. The first finding is enough for that.
func (f *followUp) keepOpen(found holds.Finding) {
	b, lead := f.b, "The earlier cause has not cleared: "
	if b.Diagnosis == nil || f.warned {
		return
	}
	discriminator := "It adds the receipt cause_absent once the culprit is gone or has let go."
	if found.Change == evidence.ChangeNotObserved {
		lead = "The earlier cause is not shown to have cleared: "
		discriminator += " If only you can show that, resolve this and use 'procwitness receipt cause_absent --absent'."
	}
	b.Diagnosis.Summary, f.warned = b.Diagnosis.Summary+". "+lead+found.Detail, true
	f.blockClosing("cause", "Is the earlier cause gone, given that "+found.Detail+"?", "procwitness collect --follows BUNDLE", discriminator)
}
