package incident

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
)

// Unknown adds an open question.
type Unknown struct {
	Question      string   `json:"question"`
	Owner         string   `json:"owner"`
	Probe         string   `json:"probe" jsonschema:"the cheapest safe one"`
	Discriminator string   `json:"discriminator" jsonschema:"which result means what"`
	ID            string   `json:"id,omitzero"`
	Blocks        []string `json:"blocks,omitzero" jsonschema:"transitions; VERIFIED and CLOSED by default"`
	Deadline      string   `json:"deadline,omitzero" jsonschema:"a time or a duration; 1h by default"`
	AbortIf       []string `json:"abort_if,omitzero"`
}

// Apply implements Step.
func (u Unknown) Apply(d *Draft) (string, error) {
	deadline, err := deadlineOf(strings.TrimSpace(u.Deadline), d.now())
	err = errors.Join(err, checkTexts(field{"question", u.Question, true}, field{"owner", u.Owner, true}, field{"probe", u.Probe, true},
		field{"discriminator", u.Discriminator, true}, field{"id", u.ID, false}, field{"abort condition", strings.Join(u.AbortIf, ""), false}))
	if strings.Count(u.Question, "?") > 1 {
		err = errors.Join(err, errors.New("this is more than one question: make an unknown of each"))
	}
	if err != nil {
		return "", err
	}
	added := evidence.Unknown{
		ID: cmp.Or(u.ID, numberedID("u", d.hasUnknown)), Question: u.Question, Owner: u.Owner, Probe: u.Probe,
		Discriminator: u.Discriminator, Deadline: deadline, AbortConditions: u.AbortIf,
	}
	if len(u.AbortIf) == 0 {
		added.AbortConditions = []string{"The deadline passes."}
	}
	if len(u.Blocks) == 0 {
		u.Blocks = []string{"VERIFIED", "CLOSED"}
	}
	for _, name := range u.Blocks {
		blocked, _, err := d.contract.ChooseTransition(d.b, evidence.Transition{Name: name}, "")
		if err != nil {
			return "", err
		}
		added.BlockedTransitions = append(added.BlockedTransitions, blocked.Name)
	}
	d.b.Unknowns = append(d.b.Unknowns, added)
	did := "added the unknown " + added.ID
	if name := d.b.Transition.Name; name != discriminate && slices.Contains(added.BlockedTransitions, name) {
		d.b.Transition, _, err = d.contract.ChooseTransition(d.b, evidence.Transition{Name: discriminate}, "")
		did += ", which blocks " + name
	}
	return did, err
}

// Resolve answers an unknown, which then blocks nothing.
type Resolve struct {
	ID       string   `json:"id" jsonschema:"of the unknown"`
	Answer   string   `json:"answer"`
	Evidence []string `json:"evidence,omitzero" jsonschema:"IDs of the surfaces that show it"`
}

// Apply implements Step.
func (r Resolve) Apply(d *Draft) (string, error) {
	if err := checkTexts(field{"id", r.ID, true}, field{"answer", r.Answer, true}); err != nil {
		return "", err
	}
	var open []string
	for _, u := range d.b.Unknowns {
		open = append(open, u.ID)
	}
	i := slices.Index(open, r.ID)
	if i < 0 {
		return "", noSuch("unknown", r.ID, open)
	}
	d.state("resolved."+r.ID, d.b.Unknowns[i].Question+" Answer: ", r.Answer, r.Evidence)
	d.b.Unknowns = slices.Delete(d.b.Unknowns, i, i+1)
	return "resolved " + r.ID, nil
}

// deadlineOf reads a time, or a duration that counts from now.
func deadlineOf(given string, now time.Time) (time.Time, error) {
	if span, err := request.ParseDuration(cmp.Or(given, "1h")); err == nil {
		return now.Add(span), nil
	}
	// ParseSpan takes a time of day for the last one, which a day from now is the next one.
	span, err := request.ParseSpan(given, "", now.AddDate(0, 0, 1))
	if err != nil || !strings.ContainsAny(given, ":-") {
		return time.Time{}, fmt.Errorf("the deadline is %.40q, and must be a duration such as 30m, or a time such as 2030-01-31T14:00:00Z", given)
	}
	return span.Since, nil
}
