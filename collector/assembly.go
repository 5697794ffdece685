package collector

import (
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/version"
)

// assembly builds a raw bundle from what was read. Text from a target is escaped here.
type assembly struct {
	bundle   *evidence.Bundle
	deadline time.Duration
	stacks   map[*evidence.Stack]*int
	syscalls map[syscallKey]*evidence.Syscall
}

func (j *job) newAssembly(subject evidence.Subject) *assembly {
	a := &assembly{
		deadline: j.options.SurfaceTimeout, stacks: map[*evidence.Stack]*int{}, syscalls: map[syscallKey]*evidence.Syscall{},
		bundle: &evidence.Bundle{
			Schema: evidence.BundleSchema, Subject: subject, StartedAt: time.Now(),
			Collector: &evidence.Collector{
				Version: version.String(), Kernel: j.host.Kernel, Arch: runtime.GOARCH, UID: uint32(os.Geteuid()),
				PIDNamespace: j.host.PIDNamespace, TimeNamespace: j.host.TimeNamespace,
			},
		},
	}
	a.addSurface(j.host.Reading)
	return a
}

func (a *assembly) finish() { a.bundle.FinishedAt = time.Now() }

func (a *assembly) addLeaks(leaks []evidence.LeakedHelper) {
	for _, leak := range leaks {
		if !slices.ContainsFunc(a.bundle.LeakedHelpers, func(l evidence.LeakedHelper) bool { return l.Slot == leak.Slot && l.PID == leak.PID }) {
			a.bundle.LeakedHelpers = append(a.bundle.LeakedHelpers, leak)
		}
	}
}

func (a *assembly) addSurface(r observe.Reading) {
	surface := evidence.Surface{
		ID: r.ID, Source: r.Source, Authority: "kernel", Status: r.Status, Reason: r.Reason, Detail: text.Escape(r.Detail),
		DurationUS: r.Duration.Microseconds(), DeadlineUS: max(1, a.deadline.Microseconds()), Facts: r.Facts,
	}
	switch r.ID {
	case observe.Cmdline, observe.UserStack, observe.Exe, observe.WaitMemory, observe.RuntimeTasks, observe.SourceLines:
		surface.Authority = "target" // it can write whatever it likes there
	case observe.Containers:
		surface.Authority = "container runtime"
	case observe.KernelLogControl, observe.Selection, observe.Causes:
		surface.Authority = "collector"
	}
	if r.Artifact != nil {
		surface.Artifact = a.bundle.Attach(r.Artifact, r.Status == evidence.StatusTruncated)
	}
	a.bundle.Surfaces = append(a.bundle.Surfaces, surface)
}

// setUniverse declares what was to be observed. expected is nil if the listing itself failed, and
// ended is the outcome that cut the work short, if any did.
func (a *assembly) setUniverse(selector string, expected *int, observed int, ended observe.Outcome, covers ...string) {
	u := &a.bundle.Universe
	u.Selector, u.ExpectedCount, u.ObservedCount = text.Escape(selector), expected, observed
	u.CoverageSurfaces = slices.Concat(evidence.BuiltinContract().Coverage(a.bundle.Subject.Kind), covers)
	switch {
	case ended.IsOK():
		u.TerminationReason = evidence.Exhausted
	case ended.Reason == observe.ReasonInterrupted:
		u.TerminationReason = evidence.Interrupted
	case ended.Reason == observe.ReasonDeadline:
		u.TerminationReason = evidence.Deadline
	case ended.Status == evidence.StatusTruncated:
		u.TerminationReason = evidence.Limit
	default:
		u.TerminationReason = evidence.Failed
	}
	if expected == nil {
		u.ExpectedCountReason = "the listing was cut short: " + text.Escape(ended.Detail)
	}
}

// countIf returns the size of a listing, or nil if the listing is not known to be whole.
func countIf(listed observe.Outcome, n int) *int {
	if !listed.IsOK() {
		return nil
	}
	return &n
}
