package incident

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/origin"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/text"
)

const bootSurface = observe.BootID

// witnessGone asks the source who it is, since a refusal does not say. A scan for dead threads is the smallest
// collection that any daemon will make.
func (f *followUp) witnessGone(ctx context.Context, plan request.Plan, source Source, why string) error {
	var witness *evidence.Bundle
	scan := request.ForScan(collector.ScanRequest{Options: plan.Options, States: "X"})
	err := source(ctx, scan, func(b *evidence.Bundle) (string, error) {
		witness = b
		return "", nil
	})
	if err != nil || witness == nil {
		return errors.Join(errors.New(why), err)
	}
	rebooted, err := f.checkPlace(witness)
	if err != nil {
		return err
	}
	if rebooted {
		why = "the host has booted since"
	}
	f.b = f.gone(witness, why)
	return nil
}

// gone returns the bundle that says that nothing is left of the subject. The witness is any bundle of its host.
func (f *followUp) gone(witness *evidence.Bundle, why string) *evidence.Bundle {
	f.facts.Gone = true
	subject, selector := f.before.Subject, f.before.Universe.Selector
	b := &evidence.Bundle{
		Subject: subject, StartedAt: witness.StartedAt, FinishedAt: witness.FinishedAt, Collector: witness.Collector,
		Universe:   evidence.Universe{Selector: selector, ExpectedCount: new(0), TerminationReason: evidence.Exhausted},
		Transition: evidence.Transition{Name: discriminate, SuccessReceipt: "follow_up_bundle"},
	}
	if i := slices.IndexFunc(witness.Surfaces, func(s evidence.Surface) bool { return s.ID == bootSurface }); i >= 0 {
		boot := witness.Surfaces[i]
		if boot.Artifact != nil {
			content, _ := witness.Artifacts[boot.Artifact.Digest].Bytes() // the collector stored it
			boot.Artifact = b.Attach(content, false)
		}
		b.Surfaces = append(b.Surfaces, boot)
	}
	if witness.Seal != nil {
		b.Links = append(b.Links, linkTo("witnessed_by", witness))
	}
	why = text.Escape(why)
	missing := evidence.Surface{
		ID: observe.Stat, Source: "/proc", Authority: "kernel", Status: evidence.StatusNotFound,
		Reason: "gone", Detail: why, DeadlineUS: 1,
	}
	summary := fmt.Sprintf("PID %d is gone: %s", subject.PID, why)
	switch {
	case subject.Kind == evidence.SubjectHost:
		b.Subject.Host, b.Subject.BootID = witness.Subject.Host, witness.Subject.BootID
		f.facts.OtherSubject = !b.Subject.Equal(subject)
		missing.ID, summary = observe.Selection, "Nothing is left of "+selector+": "+why
		b.Universe.CoverageSurfaces = []string{bootSurface, missing.ID}
	case subject.Kind == evidence.SubjectNetworkStream:
		missing.ID, summary = observe.Connection, "The connection is gone: "+why
		b.Universe.CoverageSurfaces = []string{missing.ID}
	case subject.TID != 0:
		summary = fmt.Sprintf("Thread %d of PID %d is gone: %s", subject.TID, subject.PID, why)
	}
	b.Surfaces = append(b.Surfaces, missing)
	b.Diagnosis = &evidence.Diagnosis{
		Kind: evidence.KindUnclassified, Summary: summary,
		NextSteps: []string{"That it is gone does not show that the cause is. To see what runs in its place: procwitness triage"},
	}
	b.Claims = []evidence.Claim{{
		ID: "follow_up.gone", Type: evidence.Fact, Statement: summary + ".", Evidence: []string{missing.ID, origin.FollowUp},
	}}
	// The next follow-up must still know the root of a tree from another process with its PID.
	if plan, _ := PlanOf(f.before); plan.Tree != 0 {
		for _, link := range f.before.Links {
			if link.Subject.PID == plan.Tree {
				link.Relation = "root"
				b.Links = append(b.Links, link)
				break
			}
		}
	}
	return b
}
