package mcp

import (
	"context"
	"errors"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/incident"
)

// onBundle names the bundle that a step starts from.
type onBundle struct {
	Bundle string `json:"bundle"`
}

// onSubject also lets a step be the first of a subject that procwitness does not collect.
type onSubject struct {
	Bundle  string                    `json:"bundle,omitzero"`
	Subject map[string]jsontext.Value `json:"subject,omitzero" jsonschema:"in place of bundle: kind and its identity fields"`
}

// textArgs are all that an agent can attach. It has read what targets wrote and the server may be root, so no tool
// runs a command or opens a file for it.
type textArgs struct {
	Text      string `json:"text,omitzero" jsonschema:"output or file content that you got by other means"`
	Source    string `json:"source,omitzero" jsonschema:"the command, path or URL of text"`
	ID        string `json:"id,omitzero" jsonschema:"of the new surface"`
	Authority string `json:"authority,omitzero" jsonschema:"the system that it is from"`
}

func (a textArgs) attach() (incident.Attach, error) {
	reading, err := incident.Text(a.Source, a.Text)
	return incident.Attach{ID: a.ID, Authority: a.Authority, Reading: reading}, err
}

// stepped is the bundle that a step gave.
type stepped struct {
	ID         string              `json:"id"`
	Did        string              `json:"did"`
	Transition evidence.Transition `json:"transition"`
	Receipt    evidence.Proof      `json:"receipt"`
	URI        string              `json:"uri,omitzero"`
	Warning    string              `json:"warning,omitzero"`
}

type hypothesisArgs struct {
	onSubject
	incident.Hypothesis
}

func (s *server) hypothesis(ctx context.Context, a hypothesisArgs) (stepped, error) {
	return s.take(ctx, a.onSubject, a.Hypothesis)
}

type falsifyArgs struct {
	onBundle
	incident.Falsify
}

func (s *server) falsify(ctx context.Context, a falsifyArgs) (stepped, error) {
	return s.take(ctx, onSubject{Bundle: a.Bundle}, a.Falsify)
}

type unknownArgs struct {
	onSubject
	incident.Unknown
}

func (s *server) unknown(ctx context.Context, a unknownArgs) (stepped, error) {
	return s.take(ctx, a.onSubject, a.Unknown)
}

type resolveArgs struct {
	onBundle
	incident.Resolve
}

func (s *server) resolve(ctx context.Context, a resolveArgs) (stepped, error) {
	return s.take(ctx, onSubject{Bundle: a.Bundle}, a.Resolve)
}

type attachArgs struct {
	onSubject
	textArgs
}

func (s *server) attach(ctx context.Context, a attachArgs) (stepped, error) {
	step, err := a.attach()
	if err != nil {
		return stepped{}, err
	}
	return s.take(ctx, a.onSubject, step)
}

type receiptArgs struct {
	onSubject
	incident.Receipt
	textArgs
}

func (s *server) receipt(ctx context.Context, a receiptArgs) (_ stepped, err error) {
	if a.textArgs != (textArgs{}) {
		if a.Attach, err = a.attach(); err != nil {
			return stepped{}, err
		}
	}
	return s.take(ctx, a.onSubject, a.Receipt)
}

type transitionArgs struct {
	onSubject
	incident.Transition
}

func (s *server) transition(ctx context.Context, a transitionArgs) (stepped, error) {
	return s.take(ctx, a.onSubject, a.Transition)
}

func (s *server) take(ctx context.Context, on onSubject, step incident.Step) (stepped, error) {
	draft, err := s.draft(ctx, on)
	if err != nil {
		return stepped{}, err
	}
	next, err := draft.Take(step, s.Key, s.Dir)
	if err != nil {
		return stepped{}, err
	}
	c := collection{server: s}
	c.keepOwn(next.Bundle, next.Data)
	return stepped{next.Bundle.ID(), next.Did, next.Bundle.Transition, next.Proof, c.last.uri, c.warning()}, nil
}

func (s *server) draft(ctx context.Context, on onSubject) (*incident.Draft, error) {
	if on.Subject == nil {
		b, err := s.open(ctx, on.Bundle, 0)
		if err != nil {
			return nil, err
		}
		return incident.Amend(b.Bundle, s.contractFor(b)), nil
	}
	if on.Bundle != "" {
		return nil, errors.New("give bundle or subject, not both")
	}
	fields := make(map[string]string, len(on.Subject))
	for name, value := range on.Subject {
		fields[name] = fieldText(value)
	}
	kind, programme := fields["kind"], fields["programme"]
	delete(fields, "kind")
	delete(fields, "programme")
	return incident.Start(kind, fields, programme, s.Demands.Contract)
}

// fieldText takes an identity field as a bundle has it: a string, a number or a list of strings.
func fieldText(value jsontext.Value) string {
	var one string
	var several []string
	switch {
	case json.Unmarshal(value, &one) == nil:
		return one
	case json.Unmarshal(value, &several) == nil:
		return strings.Join(several, ",")
	}
	return string(value)
}
