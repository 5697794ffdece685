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
}

// Receipt proves that a step happened.
type Receipt struct {
	Kind string `json:"kind"`
}
