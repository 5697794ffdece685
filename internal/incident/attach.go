package incident

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/origin"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/textfile"
)

// MaxAttachment is how much of a file, an output or a text is kept.
const MaxAttachment = 1 << 20

const (
	defaultAuthority = "operator"
	fromText         = "text"
	// withheld opens the verdict of a bundle that a failed attachment has made partial.
	withheld = "Partial: an attachment could not be read. "
)

// Reading is content from outside, not yet redacted, and how the read of it ended.
type Reading struct {
	From           string // as in evidence.Attachment
	Name           string // what to call the surface by default
	Source         string // redacted already
	Content        []byte // may be longer than MaxAttachment, to show that there was more
	Status         evidence.Status
	Reason, Detail string
	ExitCode       *int
	Took, Deadline time.Duration
	Leak           *evidence.LeakedHelper
}

// Text is the Reading of words that procwitness was handed, and did not read itself.
func Text(source, content string) (*Reading, error) {
	r := &Reading{From: fromText, Name: "text", Source: redact.Message(source), Content: []byte(content), Status: evidence.StatusOK}
	return r, checkTexts(field{"source", source, true})
}

// Attach adds a surface. One whose read failed is replaced by the next with its ID.
type Attach struct {
	ID, Authority string
	Reading       *Reading
}

// Apply implements Step.
func (a Attach) Apply(d *Draft) (string, error) {
	s, err := d.attach(a, "")
	if err != nil {
		return "", err
	}
	// Freshness is that of what the collector read, and a closure keeps the time at which it held.
	if d.b.Collector == nil && !slices.ContainsFunc(d.b.Claims, func(c evidence.Claim) bool { return c.Closure != "" }) {
		d.extend()
	}
	return "attached " + s.ID + ": " + outcome(s), nil
}

// Whole reports whether the attachment, which is the last surface of the bundle that it gave, was read whole.
func (Attach) Whole(b *evidence.Bundle) bool {
	return b.Surfaces[len(b.Surfaces)-1].Status == evidence.StatusOK
}

func outcome(s *evidence.Surface) string {
	if s.Status == evidence.StatusOK {
		return fmt.Sprintf("ok, %d bytes", s.Artifact.Bytes)
	}
	return fmt.Sprintf("%s (%s)", s.Status, s.Detail)
}

// attach leaves revision readable in the content, although it looks like a token.
func (d *Draft) attach(a Attach, revision string) (*evidence.Surface, error) {
	if err := checkTexts(field{"id", a.ID, false}, field{"authority", a.Authority, false}); err != nil {
		return nil, err
	}
	r, authority := *a.Reading, cmp.Or(a.Authority, defaultAuthority)
	taken := func(id string) bool {
		s := d.surface(id)
		return s != nil && (s.Status == evidence.StatusOK || attachmentOf(s) == nil)
	}
	if origin.Surface(r.Name, authority) {
		r.Name = "attached." + r.Name
	}
	id := cmp.Or(a.ID, freeID(r.Name, taken))
	switch {
	case origin.Surface(id, authority):
		return nil, fmt.Errorf("the ID %.100q is in a family that is kept for the collector's surfaces; choose another", id)
	case taken(id):
		return nil, fmt.Errorf("the bundle has a surface %.100q already; choose another ID", id)
	}
	d.drop(id)

	content, marks := r.clean(append(identifiers(d.b), revision))
	attached := &evidence.Attachment{From: r.From, At: d.now().UTC(), ExitCode: r.ExitCode, Redacted: marks}
	s := evidence.Surface{
		ID: id, Source: text.Escape(r.Source), Authority: authority, Status: r.Status, Reason: r.Reason,
		Detail:     text.Escape(redact.Message(r.Detail)),
		DurationUS: r.Took.Microseconds(), DeadlineUS: max(1, r.Deadline.Microseconds()),
		Facts: factsOf(evidence.AttachmentFacts{Attached: attached}),
	}
	if len(content) > 0 || s.Status == evidence.StatusOK {
		s.Artifact = d.b.Attach(content, s.Status == evidence.StatusTruncated || s.Status != evidence.StatusOK && r.ExitCode == nil)
	}
	if len(content) == 0 && s.Status == evidence.StatusOK {
		s.Reason = "empty"
	}
	if r.Leak != nil {
		leak := *r.Leak
		leak.Target, leak.Surface = d.b.Subject, id
		d.b.LeakedHelpers = append(d.b.LeakedHelpers, leak)
	}
	d.cover(&s)
	d.b.Surfaces = append(d.b.Surfaces, s)
	return d.surface(id), nil
}

// clean bounds and redacts the content, and sets the status to say what that cost.
func (r *Reading) clean(keep []string) (content []byte, marks int) {
	fail := func(status evidence.Status, reason, detail string) {
		if r.Status == evidence.StatusOK {
			r.Status, r.Reason, r.Detail = status, reason, detail
		}
	}
	long := len(r.Content) > MaxAttachment
	content = r.Content[:min(len(r.Content), MaxAttachment)]
	if decoded, err := textfile.Decode(content); err == nil {
		content = decoded
	}
	if bytes.IndexByte(content, 0) >= 0 {
		fail(evidence.StatusUnsupported, "not_text", "it is not text, so it cannot be redacted, and none of it is kept")
		return nil, 0
	}
	if long {
		// Half of a secret no longer looks like one.
		content = content[:bytes.LastIndexAny(content, " \t\n")+1]
		fail(evidence.StatusTruncated, "size_limit", "only the first 1 MiB is kept")
	}
	clean := redactDocument(string(content), keep)
	return []byte(clean), max(0, strings.Count(clean, redact.Mark)-bytes.Count(content, []byte(redact.Mark)))
}

// identifiers returns what the bundle itself says and an attachment should be able to say too.
func identifiers(b *evidence.Bundle) []string {
	s := b.Subject
	return append(slices.Collect(maps.Values(s.Labels)),
		s.BootID, s.FlowID, s.Fingerprint, s.RouteGeneration, s.Head, s.Base,
		s.RunID, s.Volume, s.Engine, s.TransferID, b.Transition.Revision)
}

// cover makes a surface one that the bundle needs, so that a read which failed leaves it partial.
func (d *Draft) cover(s *evidence.Surface) {
	u := &d.b.Universe
	u.CoverageSurfaces = slices.DeleteFunc(u.CoverageSurfaces, func(id string) bool { return id == noEvidence || id == s.ID })
	u.CoverageSurfaces = append(u.CoverageSurfaces, s.ID)
	if started := u.Selector == d.b.Subject.String(); started && s.Status == evidence.StatusOK {
		u.ObservedCount = max(u.ObservedCount, 1)
	}
}

// drop takes out a surface, and its content unless another has the same.
func (d *Draft) drop(id string) {
	s := d.surface(id)
	if s == nil {
		return
	}
	artifact := s.Artifact
	d.b.Surfaces = slices.DeleteFunc(d.b.Surfaces, func(s evidence.Surface) bool { return s.ID == id })
	shares := func(s evidence.Surface) bool { return s.Artifact != nil && s.Artifact.Digest == artifact.Digest }
	if artifact != nil && !slices.ContainsFunc(d.b.Surfaces, shares) {
		delete(d.b.Artifacts, artifact.Digest)
	}
}

// attachmentOf returns nil for a surface that was not attached.
func attachmentOf(s *evidence.Surface) *evidence.Attachment {
	var facts evidence.AttachmentFacts
	if json.Unmarshal(s.Facts, &facts) != nil {
		return nil
	}
	return facts.Attached
}

func changeAttachment(s *evidence.Surface, change func(*evidence.Attachment)) {
	if attached := attachmentOf(s); attached != nil {
		change(attached)
		s.Facts = factsOf(evidence.AttachmentFacts{Attached: attached})
	}
}

// withholdVerdict keeps a partial bundle from saying idle or running. The failed attachments remember the verdict,
// which comes back when the last of them has been replaced.
func (d *Draft) withholdVerdict() {
	verdict := d.b.Diagnosis
	d.b.Completeness = d.contract.Completeness(d.b)
	healthy := verdict != nil && (verdict.Kind == evidence.KindIdle || verdict.Kind == evidence.KindRunning)
	if !healthy || d.b.Completeness == evidence.Complete {
		return
	}
	for i := range d.b.Surfaces {
		if s := &d.b.Surfaces[i]; s.Status != evidence.StatusOK {
			changeAttachment(s, func(a *evidence.Attachment) { a.Withholds = verdict.Kind })
		}
	}
	verdict.Kind, verdict.Summary = evidence.KindUnclassified, withheld+verdict.Summary
}

func (d *Draft) restoreVerdict() {
	verdict := d.b.Diagnosis
	if verdict == nil || verdict.Kind != evidence.KindUnclassified || !strings.HasPrefix(verdict.Summary, withheld) {
		return
	}
	for i := range d.b.Surfaces {
		if a := attachmentOf(&d.b.Surfaces[i]); a != nil && a.Withholds != "" {
			verdict.Kind, verdict.Summary = a.Withholds, strings.TrimPrefix(verdict.Summary, withheld)
			return
		}
	}
}
