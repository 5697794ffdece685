// Package trace is what the collectors of alerts, pull requests and volumes share. It makes each HTTP request a surface
// with a deadline and a typed status, and turns the edges that a collector found into a raw bundle.
package trace

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/origin"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/version"
)

// Unknown stands for an identity field that could not be read, and None for one that the subject does not have yet.
const (
	Unknown = "unknown"
	None    = "none"
)

// maxWords bounds a reason or a statement.
const maxWords = 900

// Trace is one collection. It is not safe for concurrent use.
type Trace struct {
	// Subject and Facts are the collector's to fill in. Earlier holds the facts of the bundle that this one follows.
	Subject        evidence.Subject
	Facts, Earlier evidence.EdgesFacts
	// Gone says that the authority no longer has the subject of the earlier bundle.
	Gone bool
	// Linked holds the sealed bundles that this one links to.
	Linked []Sealed

	ctx                    context.Context
	requestTimeout, window time.Duration
	b                      *evidence.Bundle
	secrets                []string
	raced                  bool
}

// Sealed is a bundle and its exact bytes.
type Sealed struct {
	Bundle *evidence.Bundle
	Data   []byte
}

// New begins a collection that ends with ctx. window is the time between two looks.
func New(ctx context.Context, requestTimeout, window time.Duration) *Trace {
	return &Trace{ctx: ctx, requestTimeout: requestTimeout, window: window, b: &evidence.Bundle{
		Schema: evidence.BundleSchema, StartedAt: time.Now(),
		Collector: &evidence.Collector{Version: version.String(), UID: uint32(os.Geteuid())},
	}}
}

// Context ends at the collection's deadline.
func (t *Trace) Context() context.Context { return t.ctx }

// AwaitSecondLook sleeps until the window that began at a time is over, but leaves half of the time that is left.
func (t *Trace) AwaitSecondLook(first time.Time) {
	pause := t.window - time.Since(first)
	if deadline, ok := t.ctx.Deadline(); ok {
		pause = min(pause, time.Until(deadline)/2)
	}
	select {
	case <-t.ctx.Done():
	case <-time.After(pause):
	}
}

// Add records what was found of an edge.
func (t *Trace) Add(e evidence.Edge) { t.Facts.Edges = append(t.Facts.Edges, e) }

// State adds a fact that is not an edge.
func (t *Trace) State(id, statement string, reads ...Read) {
	t.state(id, t.clean(statement), Cite(reads...))
}

func (t *Trace) state(id, statement string, cited []string) {
	t.b.Claims = append(t.b.Claims, evidence.Claim{ID: id, Type: evidence.Fact, Statement: statement, Evidence: cited, State: evidence.Open})
}

// Note adds a surface that is not an HTTP request, and on which the bundle's completeness does not rest.
func (t *Trace) Note(s evidence.Surface) {
	s.Source, s.Detail, s.DeadlineUS = t.clean(s.Source), t.clean(s.Detail), max(s.DeadlineUS, 1)
	t.add(s)
}

func (t *Trace) add(s evidence.Surface) string {
	base := s.ID
	for n := 2; slices.ContainsFunc(t.b.Surfaces, func(x evidence.Surface) bool { return x.ID == s.ID }); n++ {
		s.ID = base + "." + strconv.Itoa(n)
	}
	t.b.Surfaces = append(t.b.Surfaces, s)
	return s.ID
}

// Recheck records whether the subject was still the same at the end. changed says what was not, if anything.
func (t *Trace) Recheck(changed string, reads ...Read) {
	s := evidence.Surface{
		ID: observe.Recheck, Source: strings.Join(Cite(reads...), ", "), Authority: "collector", Status: evidence.StatusOK, Reason: "same_identity",
	}
	if read := Join(reads...); !read.OK() {
		s.Status, s.Reason, s.Detail = read.Status, read.Reason, read.Problem()
	} else if changed != "" {
		s.Status, s.Reason, s.Detail, t.raced = evidence.StatusIdentityRace, "changed", changed, true
	}
	t.Note(s)
	for i := range t.Facts.Edges {
		if e := &t.Facts.Edges[i]; t.raced && e.State != evidence.EdgeNotRead {
			*e = evidence.Edge{Name: e.Name, State: evidence.EdgeUnknown, Code: "identity_race", Reason: changed + " while it was read", Next: "Collect it again."}
		}
	}
}

// clean makes text from outside fit for a bundle. A server may quote the credentials that it was sent.
func (t *Trace) clean(s string) string {
	return text.Escape(text.Clip(t.withoutSecrets(s), maxWords))
}

func (t *Trace) withoutSecrets(s string) string {
	for _, secret := range t.secrets {
		s = strings.ReplaceAll(s, secret, redact.Mark)
	}
	return s
}

// Bundle ends the collection. next gives the transition whose receipt is a missing edge.
func (t *Trace) Bundle(selector string, next func(edge string) evidence.Transition) (*evidence.Bundle, error) {
	b, facts, contract := t.b, &t.Facts, evidence.BuiltinContract()
	b.Subject, b.FinishedAt = t.Subject, time.Now()
	b.Universe.Selector, b.Universe.ExpectedCount, b.Universe.TerminationReason = t.clean(selector), new(1), evidence.Exhausted
	if facts.Key != "" || len(facts.Edges) > 0 && facts.Edges[0].State == evidence.EdgeMissing {
		b.Universe.ObservedCount = 1
	}
	if t.Gone {
		b.Universe.ExpectedCount, b.Universe.ObservedCount = new(0), 0
	}
	facts.Headline = t.clean(facts.Headline)
	if facts.Finding != nil {
		t.record(facts.Finding)
	}
	for i := range facts.Edges {
		t.record(&facts.Edges[i])
	}
	for _, linked := range t.Linked { // a file of several bundles ends with the one whose members they are
		b.Links = append(b.Links, evidence.Link{Relation: "member", Digest: linked.Bundle.Seal.Digest, Subject: linked.Bundle.Subject})
	}
	b.Transition = evidence.Transition{Name: "DISCRIMINATE", SuccessReceipt: "follow_up_bundle"}
	open, blocked := facts.Obstacle()
	if i := slices.IndexFunc(facts.Edges, func(e evidence.Edge) bool { return e.State != evidence.EdgeObserved }); !blocked && i >= 0 && facts.Finding == nil {
		open = facts.Edges[i]
	}
	if open.Name != "" {
		b.Transition = cmp.Or(next(open.Name), b.Transition)
	}
	if open.State == evidence.EdgeUnknown {
		b.Unknowns = append(b.Unknowns, evidence.Unknown{
			ID: open.Name, Question: "Has " + open.Name + " happened?", BlockedTransitions: []string{"VERIFIED", "CLOSED"},
			Owner: origin.Operator("this subject"), Probe: cmp.Or(open.Next, "Collect it again with --follows."),
			Discriminator: "It is observed, or missing for a reason.", Deadline: b.FinishedAt.Add(time.Hour), AbortConditions: []string{"The subject changes."},
		})
	}
	facts.Transition = b.Transition
	data, err := json.Marshal(facts, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	t.Note(evidence.Surface{ID: evidence.EdgesSurface, Source: "the other surfaces", Authority: "collector", Status: evidence.StatusOK, Facts: data})
	b.Diagnosis = contract.EdgesVerdict(b)
	return b, nil
}

// record gives an observed edge its fact and, if the contract has one, its receipt.
func (t *Trace) record(e *evidence.Edge) {
	e.Reason, e.Next = t.clean(e.Reason), t.clean(e.Next)
	if len(e.Evidence) == 0 || e.State != evidence.EdgeObserved && e.State != evidence.EdgeMissing {
		return
	}
	if e.State == evidence.EdgeMissing {
		t.state("missing."+e.Name, e.Name+" is missing: "+e.Reason+".", e.Evidence)
		return
	}
	t.state(e.Name, e.Name+": "+e.Reason+".", e.Evidence)
	if t.Subject.Kind == evidence.SubjectStorageTransfer { // its edges are shown by coverage and by a link
		return
	}
	at := cmp.Or(e.At, t.b.FinishedAt)
	if at.After(t.b.FinishedAt) { // the authority's clock is ahead
		at = t.b.FinishedAt
	}
	t.b.Receipts = append(t.b.Receipts, evidence.Receipt{Kind: e.Name, At: at, Evidence: e.Evidence, Revision: t.Subject.Head})
}

// Observed is an edge that its authority shows.
func Observed(name, reason string, reads ...Read) evidence.Edge {
	return evidence.Edge{Name: name, State: evidence.EdgeObserved, Reason: reason, Evidence: Cite(reads...)}
}

// Missing is an edge that its authority says has not happened. It cites those of the reads that succeeded.
func Missing(name, code, reason string, reads ...Read) evidence.Edge {
	reads = slices.DeleteFunc(slices.Clone(reads), func(r Read) bool { return !r.OK() })
	return evidence.Edge{Name: name, State: evidence.EdgeMissing, Code: code, Reason: reason, Evidence: Cite(reads...)}
}

// Undecided is an edge of which the answers do not say enough.
func Undecided(name, code, reason string, reads ...Read) evidence.Edge {
	return evidence.Edge{Name: name, State: evidence.EdgeUnknown, Code: code, Reason: reason, Evidence: Cite(reads...)}
}

// Unread is an edge that a failed read hides.
func Unread(name string, read Read) evidence.Edge {
	return Undecided(name, read.Reason, read.Problem(), read)
}
