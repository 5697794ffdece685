package incident

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
)

// Source carries out a plan. A collector emits raw bundles, and a daemon sealed ones.
type Source func(context.Context, request.Plan, collector.Emit) error

// Follow collects the subject of before again, by a plan from PlanOf. It emits the members of a selection as the
// source gave them, and last the follow-up, which is always raw.
func Follow(ctx context.Context, before *evidence.Bundle, plan request.Plan, source Source, emit collector.Emit) error {
	f := &followUp{before: before, seen: causesOf(before)}
	selects := plan.PID == 0 && plan.Connection == ""
	err := source(ctx, plan, func(b *evidence.Bundle) (string, error) {
		if selects && b.Subject.Kind != evidence.SubjectHost {
			f.keepMember(b)
			return emit(b)
		}
		if f.b = b; b.Seal != nil {
			f.b = unsealed(b)
		}
		return "", nil
	})
	switch {
	case isNoTarget(err):
		err = f.witnessGone(ctx, plan, source, err.Error())
	case err == nil && f.b == nil:
		err = errors.New("the collection gave no bundle of the subject")
	case err == nil:
		err = f.checkSubject()
	}
	if err != nil {
		return err
	}
	f.lookForCauses()
	f.checkCulprits(ctx, plan, source)
	f.conclude()
	_, err = emit(f.b)
	return err
}

// followUp is a later bundle in the making.
type followUp struct {
	before, b *evidence.Bundle
	seen      []evidence.SeenCause
	members   []*evidence.Bundle
	facts     evidence.FollowUpFacts
	rebooted  bool
	warned    bool // the verdict says that a cause has not cleared
}

// keepMember keeps what tells of a member's waits. A selection may be far larger than what is held at a time.
func (f *followUp) keepMember(b *evidence.Bundle) {
	kept := &evidence.Bundle{Subject: b.Subject, Diagnosis: b.Diagnosis, Waits: b.Waits}
	for _, s := range b.Surfaces {
		if s.Status != evidence.StatusOK {
			kept.Surfaces = append(kept.Surfaces, evidence.Surface{ID: s.ID, Status: s.Status})
		}
	}
	for _, t := range b.Threads {
		if t.State != "S" && t.State != "R" {
			kept.Threads = append(kept.Threads, evidence.Thread{State: t.State, Activity: t.Activity})
		}
	}
	f.members = append(f.members, kept)
}

func isNoTarget(err error) bool {
	problem, ok := errors.AsType[*client.Problem](err)
	return errors.Is(err, collector.ErrNoTarget) || ok && problem.Status == http.StatusNotFound
}

// checkSubject deals with a collection that found something else under the same PID or descriptor.
func (f *followUp) checkSubject() error {
	was, is := f.before.Subject, f.b.Subject
	rebooted, err := f.checkPlace(f.b)
	reused := rebooted || !sameTicks(was.ThreadStartTicks, is.ThreadStartTicks) || was.FlowID != is.FlowID
	switch {
	case err != nil || was.Equal(is):
	case was.Kind != is.Kind: // an identity could not be read, then or now
	case is.Kind != evidence.SubjectHost && reused:
		f.b = f.gone(f.b, "another has taken its number")
	default:
		f.facts.OtherSubject = true
	}
	return err
}

func sameTicks(a, b *uint64) bool { return a == nil || b == nil || *a == *b }

// checkPlace refuses a bundle from where the earlier one's PIDs mean nothing. There, every process would seem gone.
func (f *followUp) checkPlace(now *evidence.Bundle) (rebooted bool, err error) {
	was, is := f.before.Collector, now.Collector
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	switch host := f.before.Subject.Host; {
	case is == nil:
		return false, errors.New("the later bundle does not say where it was collected")
	case bootOf(f.before) != bootOf(now) && (host == "" || host != now.Subject.Host):
		return false, fmt.Errorf("the earlier bundle is of another host or boot than this collection, on %.100q; "+
			"follow it where it was collected", now.Subject.Host)
	case bootOf(f.before) != bootOf(now):
		f.rebooted = true
		return true, nil
	case differ(was.PIDNamespace, is.PIDNamespace) || differ(was.TimeNamespace, is.TimeNamespace):
		return false, errors.New("the earlier bundle was collected in another PID or time namespace; follow it from there")
	}
	return false, nil
}

// bootOf also knows the boot of a connection, whose subject does not have it.
func bootOf(b *evidence.Bundle) string {
	i := slices.IndexFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == bootSurface })
	if b.Subject.BootID == "" && i >= 0 {
		if artifact := b.Surfaces[i].Artifact; artifact != nil {
			id, _ := b.Artifacts[artifact.Digest].Bytes() // without it, the boot is not the same
			return string(bytes.TrimSpace(id))
		}
	}
	return b.Subject.BootID
}
