package evidence

import "time"

// BundleSchema names format 1 of the bundle.
const BundleSchema = "procwitness.bundle/1"

// Completeness says whether a bundle observed all that it set out to. It is derived at sealing.
type Completeness string

// The two degrees of completeness.
const (
	Complete Completeness = "complete"
	Partial  Completeness = "partial"
)

// Bundle is the self-contained evidence about one subject. It is raw until it has a Seal.
type Bundle struct {
	Schema        string             `json:"schema"`
	Subject       Subject            `json:"subject"`
	Programme     string             `json:"programme,omitzero"` // by default that of the subject's kind
	StartedAt     time.Time          `json:"started_at"`
	FinishedAt    time.Time          `json:"finished_at"`
	Completeness  Completeness       `json:"completeness,omitzero"`
	Collector     *Collector         `json:"collector,omitzero"`
	Universe      Universe           `json:"universe"`
	Surfaces      []Surface          `json:"surfaces"`
	Processes     []Process          `json:"processes,omitempty"` // those that own Threads
	Threads       []Thread           `json:"threads"`
	Stacks        []Stack            `json:"stacks"`
	Related       []Related          `json:"related"`
	Waits         []Wait             `json:"waits"`
	Diagnosis     *Diagnosis         `json:"diagnosis,omitzero"`
	LeakedHelpers []LeakedHelper     `json:"leaked_helpers"`
	Claims        []Claim            `json:"claims"`
	Unknowns      []Unknown          `json:"unknowns"`
	Transition    Transition         `json:"transition"`
	Receipts      []Receipt          `json:"receipts"`
	Links         []Link             `json:"links"`
	Artifacts     map[string]Content `json:"artifacts"`
	Seal          *Seal              `json:"seal,omitzero"`
}

// Collector describes the program that gathered a bundle, and where it stood.
type Collector struct {
	Version string `json:"version"`
	Kernel  string `json:"kernel,omitzero"`
	Arch    string `json:"arch,omitzero"`
	UID     uint32 `json:"uid"`
	// Engine is "procfs" or "ebpf", and EngineReason says why that one ran.
	Engine       string `json:"engine,omitzero"`
	EngineReason string `json:"engine_reason,omitzero"`
	// PIDs and start ticks in the bundle are as seen from these namespaces.
	PIDNamespace  string `json:"pid_namespace,omitzero"`
	TimeNamespace string `json:"time_namespace,omitzero"`
}

// Termination says why the enumeration of a universe ended.
type Termination string

// The reasons for which an enumeration ends. Only Exhausted can give a complete bundle.
const (
	Exhausted   Termination = "exhausted"
	Deadline    Termination = "deadline"
	Interrupted Termination = "interrupted"
	Limit       Termination = "limit"
	Failed      Termination = "failed"
)

// Universe declares what was to be observed, and how much of it was.
type Universe struct {
	Selector            string      `json:"selector"`
	SelectorSHA256      string      `json:"selector_sha256,omitzero"`
	ExpectedCount       *int        `json:"expected_count"`
	ExpectedCountReason string      `json:"expected_count_reason,omitzero"`
	ObservedCount       int         `json:"observed_count"`
	RanCount            int         `json:"ran_count,omitzero"`    // of those observed
	ExitedCount         int         `json:"exited_count,omitzero"` // of those observed
	TerminationReason   Termination `json:"termination_reason"`
	CoverageSurfaces    []string    `json:"coverage_surfaces"`
}

// Link points at another sealed bundle.
type Link struct {
	Relation string  `json:"relation"`
	Digest   string  `json:"digest"`
	Subject  Subject `json:"subject"`
}

// Seal binds a bundle's values, its contract and its signer.
type Seal struct {
	Digest         string  `json:"digest"`
	ContractSHA256 string  `json:"contract_sha256"`
	PublicKey      *string `json:"public_key"`
	Signature      *string `json:"signature"`
}
