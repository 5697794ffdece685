package evidence

import "time"

// ClaimType says what kind of support a claim has.
type ClaimType string

// The types of claim.
const (
	Fact       ClaimType = "fact"
	Absence    ClaimType = "absence"
	Inference  ClaimType = "inference"
	Hypothesis ClaimType = "hypothesis"
)

// ClaimState says whether a claim still stands.
type ClaimState string

// The states of a claim.
const (
	Open      ClaimState = "open"
	Falsified ClaimState = "falsified"
)

// Claim is a statement and the surfaces that it rests on.
type Claim struct {
	ID              string     `json:"id"`
	Type            ClaimType  `json:"type"`
	Statement       string     `json:"statement"`
	Evidence        []string   `json:"evidence"`
	Confidence      *float64   `json:"confidence"`
	Falsifier       *string    `json:"falsifier"`
	NegativeControl *string    `json:"negative_control"`
	State           ClaimState `json:"state"`
	// Closure names an entry of the contract's closure table, such as "source_fixed". The claim then
	// needs that entry's receipts, at Revision where the entry asks for one.
	Closure  string `json:"closure,omitzero"`
	Revision string `json:"revision,omitzero"`
}

// Unknown is one open question, with the cheapest safe way to answer it.
type Unknown struct {
	ID                 string    `json:"id"`
	Question           string    `json:"question"`
	BlockedTransitions []string  `json:"blocked_transitions"`
	Owner              string    `json:"owner"`
	Probe              string    `json:"probe"`
	Discriminator      string    `json:"discriminator"`
	Deadline           time.Time `json:"deadline"`
	AbortConditions    []string  `json:"abort_conditions"`
}

// Transition is the one next step, with the kind of receipt that will prove it.
type Transition struct {
	Name           string `json:"name"`
	SuccessReceipt string `json:"success_receipt"`
	// Revision, if set, is the only revision at which the receipt counts.
	Revision string `json:"revision,omitzero"`
}

// Receipt proves that a step happened: a transition, an edge of a programme or a part of a closure.
type Receipt struct {
	Kind     string    `json:"kind"`
	At       time.Time `json:"at"`       // when the step happened, or was seen to hold
	Evidence []string  `json:"evidence"` // the ok surfaces that show it
	// The contract says which kinds need a Revision, a State or the ID of an absence Claim.
	Revision string `json:"revision,omitzero"`
	State    string `json:"state,omitzero"`
	Claim    string `json:"claim,omitzero"`
	Detail   string `json:"detail,omitzero"`
}
