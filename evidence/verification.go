package evidence

import (
	"errors"
	"time"

	"github.com/procwitness/procwitness/internal/text"
)

const verificationSchema = "procwitness.verification/1"

// Verification is the outcome of Verify as a document. It says nothing of a bundle that is not
// valid, except what is wrong with it.
type Verification struct {
	Schema         string       `json:"schema"`
	Valid          bool         `json:"valid"`
	Digest         string       `json:"digest,omitzero"`
	ContractSHA256 string       `json:"contract_sha256,omitzero"`
	Subject        *Subject     `json:"subject,omitzero"`
	Completeness   Completeness `json:"completeness,omitzero"`
	FinishedAt     time.Time    `json:"finished_at,omitzero"`
	AgeSeconds     *int64       `json:"age_seconds,omitzero"`
	Signed         bool         `json:"signed"`
	Trusted        bool         `json:"trusted"` // signed by a key that the receiver gave
	Violations     []Violation  `json:"violations"`
	Omitted        int          `json:"omitted,omitzero"` // further violations
	// Contradictions are the receipts and closures of a valid bundle that prove nothing, as in a Proof.
	Contradictions []Violation `json:"contradictions,omitempty"`
}

// NewVerification describes what Verify returned for opts.
func NewVerification(b *Bundle, err error, opts VerifyOptions) *Verification {
	v := &Verification{Schema: verificationSchema}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		v.Violations, v.Omitted = refusal.Violations, refusal.Omitted
	} else if err != nil {
		v.Violations = []Violation{{Rule: "json.syntax", Message: text.Printable(err.Error()), Remedy: "get an intact copy"}}
	} else {
		v.Valid, v.Digest, v.ContractSHA256 = true, b.Seal.Digest, b.Seal.ContractSHA256
		v.Subject, v.Completeness, v.FinishedAt = &b.Subject, b.Completeness, b.FinishedAt
		v.AgeSeconds = new(int64(orNow(opts.Now).Sub(b.FinishedAt) / time.Second))
		v.Signed, v.Trusted = b.Seal.Signature != nil, len(opts.Trust) > 0
		if c := contractOf(b, opts.Contract); c != nil {
			v.Contradictions = c.contradictions(b).found.Violations
		}
	}
	return v
}

// JSON returns the verification as one line that ends in a newline.
func (v *Verification) JSON() []byte { return line(v) }
