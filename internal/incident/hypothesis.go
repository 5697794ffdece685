package incident

import (
	"errors"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/origin"
)

// Hypothesis adds a hypothesis.
type Hypothesis struct {
	Statement  string   `json:"statement"`
	Falsifier  string   `json:"falsifier" jsonschema:"the observation that would disprove it"`
	Confidence *float64 `json:"confidence" jsonschema:"from 0 to 1"`
	ID         string   `json:"id,omitzero"`
	Evidence   []string `json:"evidence,omitzero" jsonschema:"IDs of surfaces"`
}

// Apply implements Step.
func (h Hypothesis) Apply(d *Draft) (string, error) {
	err := checkTexts(field{"statement", h.Statement, true}, field{"falsifier", h.Falsifier, true}, field{"id", h.ID, false})
	if h.Confidence == nil {
		err = errors.Join(err, errors.New("the confidence is missing: give a number from 0 to 1"))
	}
	if origin.Claim(h.ID) {
		err = errors.Join(err, fmt.Errorf("the ID %q is kept for a claim of the collector", h.ID))
	}
	if err != nil {
		return "", err
	}
	if h.ID == "" {
		h.ID = numberedID("h", d.hasClaim)
	}
	d.b.Claims = append(d.b.Claims, evidence.Claim{
		ID: h.ID, Type: evidence.Hypothesis, Statement: h.Statement, Evidence: h.Evidence,
		Confidence: h.Confidence, Falsifier: &h.Falsifier,
	})
	return "added the hypothesis " + h.ID, nil
}

// Falsify marks a hypothesis or an inference as falsified. It stays in the bundle.
type Falsify struct {
	ID       string   `json:"id" jsonschema:"of the hypothesis"`
	Because  string   `json:"because,omitzero" jsonschema:"what was seen"`
	Evidence []string `json:"evidence,omitzero" jsonschema:"IDs of the surfaces that show it"`
}

// Apply implements Step.
func (f Falsify) Apply(d *Draft) (string, error) {
	if err := checkTexts(field{"id", f.ID, true}, field{"reason", f.Because, false}); err != nil {
		return "", err
	}
	var open []string
	for _, c := range d.b.Claims {
		if c.ID == f.ID && c.State == evidence.Falsified {
			return "", fmt.Errorf("%.100q is falsified already", f.ID)
		}
		if c.State == evidence.Open && (c.Type == evidence.Hypothesis || c.Type == evidence.Inference) {
			open = append(open, c.ID)
		}
	}
	if !slices.Contains(open, f.ID) {
		return "", noSuch("open hypothesis", f.ID, open)
	}
	claim := &d.b.Claims[slices.IndexFunc(d.b.Claims, func(c evidence.Claim) bool { return c.ID == f.ID })]
	claim.State = evidence.Falsified
	if f.Because == "" && len(f.Evidence) > 0 {
		f.Because = *claim.Falsifier
	}
	if f.Because != "" {
		d.state("falsified."+f.ID, "What falsified "+f.ID+": ", f.Because, f.Evidence)
	}
	return "falsified " + f.ID, nil
}

// aStatement is all that the operator's own words can show.
const aStatement = "a statement"

// state records a finding as a fact. Without surfaces, the fact is only that the operator says so.
func (d *Draft) state(id, lead, finding string, surfaces []string) {
	if len(surfaces) == 0 {
		note := freeID(id, func(id string) bool { return d.surface(id) != nil })
		attached := &evidence.Attachment{From: fromText, At: d.now().UTC(), Shows: []string{aStatement}}
		d.b.Surfaces = append(d.b.Surfaces, evidence.Surface{
			ID: note, Source: "the operator's words", Authority: defaultAuthority, Status: evidence.StatusOK, DeadlineUS: 1,
			Artifact: d.b.Attach([]byte(finding), false), Facts: factsOf(evidence.AttachmentFacts{Attached: attached}),
		})
		surfaces, finding = []string{note}, "the operator says: "+finding
	}
	d.b.Claims = append(d.b.Claims, evidence.Claim{
		ID: freeID(id, d.hasClaim), Type: evidence.Fact, Statement: lead + finding, Evidence: surfaces,
	})
}
