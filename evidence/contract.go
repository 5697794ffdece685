package evidence

import (
	"bytes"
	"embed"
	"io/fs"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/internal/terms"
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
	spec   terms.Contract
	source []byte
	digest string
}

func (c *Contract) limits() limits { return limits(c.spec.Limits) }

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
	if err := checkContract(&c.spec).refusal(doc); err != nil {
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
	spec, _ := terms.Lookup(c.spec.SubjectKinds, kind)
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
	return slices.IndexFunc(c.spec.Statuses, func(spec terms.Status) bool { return spec.Name == string(s) })
}
