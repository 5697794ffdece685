package evidence

import (
	"bytes"
	"embed"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
)

// Every released contract stays here unchanged, because bundles name theirs by digest. A change is a
// new file, which currentContract then names.
//
//go:embed contracts/*.json
var released embed.FS

const (
	currentContract = "contracts/1.json"
	contractSchema  = "procwitness.contract/1"
)

// Contract is the data behind the rules: subject kinds, statuses, transitions, receipts, closures,
// programmes and limits. It never changes, and is safe for concurrent use.
type Contract struct {
	spec   contractSpec
	source []byte
	digest string
}

type contractSpec struct {
	Schema       string           `json:"schema"`
	Name         string           `json:"name"`
	SubjectKinds []kindSpec       `json:"subject_kinds"`
	Statuses     []statusSpec     `json:"statuses"` // from best to worst
	Transitions  []transitionSpec `json:"transitions"`
	Receipts     []receiptSpec    `json:"receipts"`
	Closures     []closureSpec    `json:"closures"`
	Programmes   []programmeSpec  `json:"programmes"`
	Limits       limits           `json:"limits"`
}

type kindSpec struct {
	Name       string   `json:"name"`
	Identity   []string `json:"identity"`
	Coverage   []string `json:"coverage_surfaces,omitempty"`
	Programmes []string `json:"programmes,omitempty"` // the first is the default
	// HypothesisOnly holds words; a surface with one of them in its ID supports only hypotheses.
	HypothesisOnly []string `json:"hypothesis_only,omitempty"`
}

type statusSpec struct {
	Name         string `json:"name"`
	MakesPartial bool   `json:"makes_partial,omitzero"`
}

// transitionSpec limits the success receipt to Receipts and those of Closures, if it has either.
type transitionSpec struct {
	Name          string   `json:"name"`
	Receipts      []string `json:"receipts,omitempty"`
	Closures      []string `json:"closures,omitempty"`
	NeedsRevision bool     `json:"needs_revision,omitzero"`
}

// The values of receiptSpec.Revision.
const (
	revisionAny  = "any"  // the receipt names a revision
	revisionHead = "head" // and that is the subject's head, if the subject has one
)

type receiptSpec struct {
	Name          string   `json:"name"`
	Proves        string   `json:"proves"`
	Revision      string   `json:"revision,omitzero"`
	States        []string `json:"states,omitempty"`
	AbsenceClaim  bool     `json:"absence_claim,omitzero"`
	MaxAgeSeconds int32    `json:"max_age_seconds,omitzero"`
	NeverTerminal bool     `json:"never_terminal,omitzero"`
	LaterBundle   bool     `json:"later_bundle,omitzero"`
}

// closureSpec needs one receipt from each of its groups.
type closureSpec struct {
	Name          string     `json:"name"`
	Needs         [][]string `json:"needs"`
	NeedsRevision bool       `json:"needs_revision,omitzero"`
}

type programmeSpec struct {
	Name  string     `json:"name"`
	Edges []edgeSpec `json:"edges"`
}

// edgeSpec is shown by a link to a subject of kind Link, by ok coverage surfaces, or else by a
// receipt of the kind Name.
type edgeSpec struct {
	Name     string `json:"name"`
	Link     string `json:"link,omitzero"`
	Coverage bool   `json:"coverage,omitzero"`
}

type limits struct {
	MaxBytes         int   `json:"max_bytes"`
	MaxDepth         int   `json:"max_depth"`
	HandoffBytes     int   `json:"handoff_bytes"`
	ClockSkewSeconds int32 `json:"clock_skew_seconds"`
}

func (l limits) skew() time.Duration { return time.Duration(l.ClockSkewSeconds) * time.Second }

// named is an entry of one of the contract's tables.
type named interface{ key() string }

func (s kindSpec) key() string       { return s.Name }
func (s statusSpec) key() string     { return s.Name }
func (s transitionSpec) key() string { return s.Name }
func (s receiptSpec) key() string    { return s.Name }
func (s closureSpec) key() string    { return s.Name }
func (s programmeSpec) key() string  { return s.Name }
func (s edgeSpec) key() string       { return s.Name }

func lookup[T named, S ~string](table []T, name S) (entry T, ok bool) {
	for _, candidate := range table {
		if candidate.key() == string(name) {
			return candidate, true
		}
	}
	return entry, false
}

func names[T named](table []T) []string {
	all := make([]string, len(table))
	for i, entry := range table {
		all[i] = entry.key()
	}
	return all
}

// BuiltinContract returns the contract that this version seals with by default.
func BuiltinContract() *Contract { return builtin() }

var builtin = sync.OnceValue(func() *Contract { return loadReleased(currentContract) })

var everyReleased = sync.OnceValue(func() (all []*Contract) {
	paths, _ := fs.Glob(released, "contracts/*.json") // the pattern is well formed
	for _, path := range paths {
		all = append(all, loadReleased(path))
	}
	return all
})

func loadReleased(path string) *Contract {
	data, _ := released.ReadFile(path) // the path is one of its own
	// Tests put it through ParseContract, so every start need not.
	c := &Contract{source: data, digest: hexSHA256(canonical(data))}
	if err := json.Unmarshal(data, &c.spec); err != nil {
		panic("evidence: embedded " + path + ": " + err.Error())
	}
	return c
}

// ParseContract reads a contract and checks that it is consistent. The error is a *Refusal.
func ParseContract(data []byte) (*Contract, error) {
	c := new(Contract)
	doc, err := decode(data, &c.spec)
	if err != nil {
		return nil, err
	}
	if err := c.spec.check().refusal(doc); err != nil {
		return nil, err
	}
	c.source, c.digest = bytes.Clone(doc), hexSHA256(canonical(doc))
	return c, nil
}

// JSON returns the text of the contract.
func (c *Contract) JSON() []byte { return bytes.Clone(c.source) }

// SHA256 returns the hex digest of the contract's RFC 8785 form, which a seal binds.
func (c *Contract) SHA256() string { return c.digest }

// Coverage returns the surfaces that every bundle of a kind must list in its universe.
func (c *Contract) Coverage(kind SubjectKind) []string {
	spec, _ := lookup(c.spec.SubjectKinds, kind)
	return slices.Clone(spec.Coverage)
}

// Worst returns the worse of two statuses. Any status is worse than the empty one.
func (c *Contract) Worst(a, b Status) Status {
	if c.rank(b) > c.rank(a) {
		return b
	}
	return a
}

// rank is -1 for what is not a status.
func (c *Contract) rank(s Status) int {
	return slices.IndexFunc(c.spec.Statuses, func(spec statusSpec) bool { return spec.Name == string(s) })
}

// successReceipts returns the kinds that can prove t. If there are none, any kind can.
func (c *Contract) successReceipts(t transitionSpec) []string {
	kinds := slices.Clone(t.Receipts)
	for _, name := range t.Closures {
		closure, _ := lookup(c.spec.Closures, name)
		kinds = append(kinds, slices.Concat(closure.Needs...)...)
	}
	return kinds
}
